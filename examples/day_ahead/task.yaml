metadata:
  graph:
    heater: [room, outside]
    next_room: [room, outside, heater]
  columns:
    - room:    {dim: room, type: continuous}
    - outside: {dim: outside, type: continuous}
    - heater:  {dim: heater, type: continuous, min: 0, max: 10}
  data:
    time: time
    period: 1h
    zone: Europe/Berlin
