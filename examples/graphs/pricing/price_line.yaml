name: price_line
input: {type: object, required: [item, quantity]}
nodes:
  list_price: {task: list_price}
  bulk:       {branch: "input.quantity >= 10"}
  discount:   {task: discount}
  extend:     {task: extend}
edges:
  - {from: list_price, to: bulk}
  - {from: bulk, to: discount, when: true}
  - {from: bulk, to: extend, when: false}
  - {from: discount, to: extend}
