# Every part of format 1. Later releases must read this file to the same numbers.
format: 1
name: bath
doc: A tank, and a sensor that sits in it
time: {start: 0, step: 0.5, count: 5, unit: min}

models:
  tank:
    kind: network
    constants: {keep: 0.9}
    switches:
      drain:
        states:
          open: {loss: 0.2}
          shut: {loss: 0}
        prior: {open: 0.25, shut: 0.75}
    variables:
      feed: {role: input, unit: mM}
      gain: {role: parameter, static: true, mean: 1.5, sd: 0.5, unit: mM}
      level:
        unit: mM
        lower: 0
        first: [{mean: 4, sd: 1}, {sd: 0.3}]
        mean: keep*level[t-1] + feed + 0.1*gain - loss
        sd: 0.1
  sensor:
    kind: network
    variables:
      seen: {role: input, unit: uM, mean: 4000, sd: 2000}
      echo: {unit: uM, mean: 4500, sd: 1500}
      signal: {mean: seen/1000, sd: 0.05}

references:
  level: {unit: mM, mean: tank.level, sd: 0.01}

couplers:
  - {kind: set, target: tank.feed, values: {0: 0.5, 2: 0.25}}
  - {kind: drive, target: sensor.seen, mean: ref.level, sd: 0.02 mM}
  - {kind: agree, variables: [tank.level, sensor.echo], sd: 0.4, timescale: 1 min}

evidence:
  - {variable: sensor.signal, file: format-1.csv, sd: 0.2}
  - {variable: tank.gain, value: 1.25, sd: 0.75}
