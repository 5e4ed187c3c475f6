name: article
input: {type: object, required: [topic]}
config:
  defaults: {pass_mark: 4}
nodes:
  draft:  {task: write}
  review: {task: review}
  revise: {repeat: {while: "value.score < config.pass_mark", max: 3}}
  post:   {task: post}
edges:
  - {from: draft, to: review}
  - {from: review, to: revise}
  - from: revise
    to: draft
    back: true
    transform: '{"topic": input.topic, "earlier": nodes.draft, "advice": value.advice}'
  - {from: revise, to: post, transform: nodes.draft}
