# Made by `python -m firstsight.flows.deployments`. In a copy, give a scheduled deployment its parameters
# and set `active: true`; then use it with `prefect deploy` or `firstsight serve --deployments`.
name: firstsight
pull: []
deployments:
- name: trends-refit
  entrypoint: firstsight.flows.deployed_trends.refit
  parameters: {}
  schedules:
  - interval: 86400
    anchor_date: '2020-01-01T00:00:00Z'
    active: false
  concurrency_limit:
    limit: 1
    collision_strategy: ENQUEUE
  work_pool:
    name: firstsight
- name: trends-update
  entrypoint: firstsight.flows.deployed_trends.update
  parameters: {}
  schedules:
  - interval: 300
    anchor_date: '2020-01-01T00:00:00Z'
    active: false
  concurrency_limit:
    limit: 1
    collision_strategy: ENQUEUE
  work_pool:
    name: firstsight
- name: images-fit
  entrypoint: firstsight.flows.deployed_images.fit
  parameters: {}
  schedules: []
  concurrency_limit:
    limit: 1
    collision_strategy: ENQUEUE
  work_pool:
    name: firstsight
- name: images-predict
  entrypoint: firstsight.flows.deployed_images.predict
  parameters: {}
  schedules:
  - interval: 900
    anchor_date: '2020-01-01T00:00:00Z'
    active: false
  concurrency_limit:
    limit: 1
    collision_strategy: ENQUEUE
  work_pool:
    name: firstsight
- name: series-classify
  entrypoint: firstsight.flows.deployed_series.classify
  parameters: {}
  schedules: []
  concurrency_limit:
    limit: 1
    collision_strategy: ENQUEUE
  work_pool:
    name: firstsight
- name: series-distances
  entrypoint: firstsight.flows.deployed_series.distances
  parameters: {}
  schedules: []
  concurrency_limit:
    limit: 1
    collision_strategy: ENQUEUE
  work_pool:
    name: firstsight
