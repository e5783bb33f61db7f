# Each kind of model but `network` and `pymc`, in format 1. All but the last are one tank: x' = 1 - k x.
format: 1
models:
  ode:
    kind: ode
    parameters: {k: 0.5}
    states: {x: {initial: 0, rate: 1 - k*x}}
    times: [0, 1, 2]
  sbml: {kind: sbml, file: tank.xml, times: [0, 1, 2]}
  function: {kind: function, function: "tank.py:level", parameters: {k: 0.5}, outputs: [x], times: [0, 1, 2]}
  program:
    kind: program
    command: [python3, tank.py, "{{k}}"]
    files: [tank.py]
    parameters: {k: 0.5}
    outputs: [x]
    times: [0, 1, 2]
  table: {kind: table, file: tank.csv, parameters: [k], outputs: [x]}
  surrogate: {kind: surrogate, file: ../surrogates-1/emulator.npz}
  affinity: {kind: affinity, Kd: 1 nM}
