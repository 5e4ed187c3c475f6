name: quote
input: {type: object, required: [lines]}
nodes:
  price: {fan_out: {call: price_line, over: value.lines, max: 100, concurrency: 5}}
  total: {task: add_up}
edges:
  - {from: price, to: total}
