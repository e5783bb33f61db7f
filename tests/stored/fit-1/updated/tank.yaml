format: 1
name: tank
models:
  tank:
    kind: ode
    parameters:
      k:
        value: 0.5118736299542884
        prior: {kind: log-normal, centre: 0.5, sd_log: 0.1}
    inputs:
      u: {value: 1}
    times: [0, 1, 2, 3, 4, 5]
    states:
      x: {rate: u - k*x}
