doc: A daily dose, a tumour's response to it, and an assay of the drug's potency. All numbers are invented.

models:
  pk:
    kind: ode
    times: {step: 2, count: 121, unit: h}
    parameters:
      dose: {value: 100, unit: mg}
      ka: {value: 0.6, unit: 1/h}
      CL: {kind: log-normal, median: 2, sd_log: 0.4, unit: L/h}
      V: {kind: log-normal, median: 50, sd_log: 0.3, unit: L}
    states:
      gut: {rate: -ka*gut, unit: mg}
      central: {rate: ka*gut - CL/V*central, unit: mg}
    events:
      - {time: [0, 24, 48, 72, 96, 120, 144, 168, 192, 216], add: {gut: dose}}
    outputs:
      conc: {formula: central/V, unit: mg/L, molar_mass: 450}

  tumour:
    kind: function
    function: growth.py:grow
    times: {step: 2, count: 6, unit: day}
    parameters:
      exposure: {value: 3, unit: uM}
      growth: {value: 0.1, unit: 1/day}
      kill: {kind: log-normal, median: 0.25, sd_log: 0.3, unit: 1/day}
      IC50: {kind: log-normal, median: 3, sd_log: 0.7, unit: uM}
    outputs:
      volume: {unit: mm3}

  assay:
    kind: table
    file: assay.csv
    outputs: [IC50]
    ignore: [Plate]

couplers:
  - {kind: drive, target: tumour.exposure, mean: "average(pk.conc, 0, 240)", sd: 0}
  - {kind: agree, variables: [tumour.IC50, assay.IC50], sd: 20 %, scale: log}

evidence:
  - {variable: pk.conc, file: plasma.csv, sd: 10 %, noise: log-normal}
  - {variable: tumour.volume, file: volumes.csv, sd: 4}
