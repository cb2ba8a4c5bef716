"""The compiled loops of histories.py. Tables are by (state, reaction)."""

import numpy as np

from .multilevel import kernel


@kernel
def _past(state, duration, back_rates, origins, waits, reactions, states, random):  # type: ignore[no-untyped-def]
    """Fills in a path, latest first: a wait in a state, after a reaction. Returns its length, or 0."""
    for count in range(len(waits)):
        total = back_rates[state, -1]
        wait = random.standard_exponential() / total
        waits[count], states[count] = min(wait, duration), state
        duration -= wait
        if duration <= 0:
            return count + 1
        mark, reaction = random.random() * total, 0
        for at in range(back_rates.shape[1] - 1):
            reaction += back_rates[state, at] <= mark
        reactions[count], state = reaction, origins[state, reaction]
    return 0


@kernel
def _follow(twin, waits, reactions, states, rates, other_rates, targets, random):  # type: ignore[no-untyped-def]
    """Where a twin ends that meets the path from its beginning; -1 if it leaves its table."""
    hazard = random.standard_exponential()  # that remains until the next event of its own
    for at in range(len(waits) - 1, -1, -1):
        state, wait = states[at], waits[at]
        while twin >= 0:
            excess = 0.0
            for reaction in range(rates.shape[1]):
                excess += max(other_rates[twin, reaction] - rates[state, reaction], 0.0)
            if excess * wait <= hazard:
                hazard -= excess * wait
                break
            wait -= hazard / excess
            hazard, mark, chosen = random.standard_exponential(), random.random() * excess, 0
            for reaction in range(rates.shape[1] - 1):
                mark -= max(other_rates[twin, reaction] - rates[state, reaction], 0.0)
                chosen += mark >= 0
            twin = targets[twin, chosen]
        if twin < 0 or at == 0:
            break
        reaction = reactions[at - 1]
        if random.random() * rates[state, reaction] < other_rates[twin, reaction]:
            twin = targets[twin, reaction]
    return twin


@kernel
def follow_pasts(ends, duration, back_rates, origins, rates, entries, other_rates, targets, random):  # type: ignore[no-untyped-def]
    """The twin of each cell, and how many had to be drawn again. It stops once that is most."""
    twins, lost, room, done = np.full(len(ends), -1), 0, 1024, 0
    waits, reactions, states = np.empty(room), np.empty(room, np.intp), np.empty(room, np.intp)
    while done < len(ends) and lost <= len(ends):
        length, state, left = 0, ends[done], duration
        while True:
            added = _past(
                state,
                left,
                back_rates,
                origins,
                waits[length:],
                reactions[length:],
                states[length:],
                random,
            )
            if added:
                length += added
                break
            # The path is longer than the room for it: go on from where it has got to.
            state, left, length = (
                origins[states[-1], reactions[-1]],
                duration - waits.sum(),
                len(waits),
            )
            waits = np.concatenate((waits, waits))
            reactions, states = (
                np.concatenate((reactions, reactions)),
                np.concatenate((states, states)),
            )
        first = entries[states[length - 1]]
        twins[done] = _follow(
            first, waits[:length], reactions, states, rates, other_rates, targets, random
        )
        lost += twins[done] < 0
        done += twins[done] >= 0
    return twins, lost
