"""What the generated code, the integrator and the solver agree on: where things lie, and what the codes mean."""

# The first vectors of `fixed`. A segment's settings run from KIND on, and end with each input's value and slope.
# The parameters follow them.
NOW, STEP, KIND, START, PHASE, CLOCK, END, LONGEST, INPUTS = range(9)
"""The time of an output, the step size; and the segment's jump, start, middle, speed of time, end and longest step."""

ROUNDING = 1e-15
"""Times that differ by no more than this share are one, as 3*0.1 and 0.3 are."""

NO_JUMP, INITIAL = -1, 0
"""Kinds of jump. The model's own are numbered from 1."""

ROUTINES = ("prepare", "restart", "rates", "observe", "linearise", "solve", "couple")
PREPARE, RESTART, RATES, OBSERVE, LINEARISE, SOLVE, COUPLE = range(7)
"""A module's header begins with the address of each routine, or 0."""
STATES, WIDTH, BLOCKS, OUTPUTS, FACTORS, FIXED, REGROWING = range(7, 14)
"""It goes on with the number of states; that with time, if it is one; 1 + the derivatives; the number of values that
`observe` gives; where in `fixed` the LU factors lie; the length of `fixed`; and for each state whether it can
regrow."""

RTOL, ATOL, MAX_STEPS, HAND_OVER = range(4)
"""The options of a pass. An atol of 0 is taken from the states, and the explicit method may hand over to the stiff."""

STATUS, SEGMENT, REPORTED, STEPS, TIME, PROPOSED, FLOOR, MARKS = range(8)
"""A run's record: these marks, then the largest size so far of each state, then all the states."""

WAITING, DONE, HANDED_OVER, TOO_MANY_STEPS, STEP_VANISHED, NOT_A_NUMBER, BAD_OUTPUT, UNSTEADY, LOST_JUMP = range(9)
CAUSES = {
    TOO_MANY_STEPS: "the solver used up its max_steps",
    STEP_VANISHED: "the solution blows up, or changes too fast to follow",
    NOT_A_NUMBER: "a state or a rate is not a finite number",
    BAD_OUTPUT: "{}the output {} is not a finite number",
    UNSTEADY: "it reaches no steady state",
    LOST_JUMP: "the time of an event is before the start, or is not a number",
}
