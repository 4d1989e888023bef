"""Turns the mix of pod shapes into tables of expected waste, for each kind of card."""

from cpython.mem cimport PyMem_Free
from libc.math cimport sqrt
from libc.stdint cimport int32_t, uint64_t

from _fastfit.card cimport Ask, instance_memory, wants_whole_card
from _fastfit.geometry cimport Geometry
from _fastfit.leftovers cimport expect_leftovers
from _fastfit.memory cimport zeroed
from _fastfit.placement cimport lowest_bit

# Weights against a card's leftover and stranded GPU, which both weigh 1.
cdef double BARRED_WEIGHT = 0.1
cdef double ODD_CARD_WEIGHT = 0.1
cdef double PRICE_WEIGHT = 0.15
# A card is not filled with average pods: those that fit its slots or cores best get it.
cdef double PICKINESS = 2
# The host tables span this many times the mean need per card.
cdef double RATIO_SPAN = 8
cdef double AMOUNT_SPAN = 16
cdef float UNBOUNDED = 1e6


cdef struct Taker:
    # A shape, as one kind of card sees it.
    double pods
    double share  # of each card
    int32_t count
    double cores
    double cpu
    double memory
    uint64_t options  # on a MIG card, the placements that serve it


cdef class Forecast:
    def __cinit__(
        self, list kinds not None, list supply not None, list geometries not None, list shapes not None
    ):
        """A kind is (vendor, model, MiB, slots, whole, placements), and `supply` counts its cards.

        See `Table.expect` for a shape.
        """
        cdef Py_ssize_t at, nth, width = len(kinds)
        cdef double cards = max(sum(supply), 1), places, demand = 0
        cdef double mean_size = sum([kind[2] * count for kind, count in zip(kinds, supply)]) / cards
        cdef Taker* takers = <Taker*>zeroed(width * len(shapes) * sizeof(Taker))
        cdef Taker* taker
        cdef Geometry geometry
        cdef Ask ask
        cdef uint64_t options
        try:
            self.outlooks = <Outlook*>zeroed(width * sizeof(Outlook))
            for nth, shape in enumerate(shapes):
                vendor, count, memory, percent, cores, minimum, cpu, host, allows, pods = shape
                places, ask.memory, ask.percent, ask.cores = 0, memory, percent, cores
                for at, (own_vendor, model, size, slots, whole, _) in enumerate(kinds):
                    if vendor != own_vendor or minimum > size or (memory > size and not whole):
                        continue
                    if not supply[at] or (allows is not None and not allows(model)):
                        continue
                    geometry, options = geometries[at], 0
                    if geometry is not None:
                        options = geometry.options(instance_memory(size, &ask), wants_whole_card(&ask))
                        if not options:
                            continue
                        part = <double>geometry.placements[lowest_bit(options)].memory / size
                    elif whole:
                        part = 1 / max(slots, 1)
                    else:
                        part = memory / size if memory else percent / 100
                    taker = &takers[at * len(shapes) + nth]
                    taker[0] = Taker(pods / part, part, count, cores, cpu, host, options)
                    places += supply[at] / part
                # A shape's pods spread over the places that it has, so the fewer those, the more each sees.
                for at in range(width if places else 0):
                    taker = &takers[at * len(shapes) + nth]
                    taker.pods /= places
                    demand += taker.pods * taker.share * taker.count * supply[at] / cards
            for at in range(width):
                describe(&self.outlooks[at], takers + at * len(shapes), len(shapes), kinds[at][2], demand)
                self.outlooks[at].worth = kinds[at][2] / mean_size if kinds[at][2] and mean_size else 1
                if geometries[at] is not None:
                    weigh_slices(&self.outlooks[at], geometries[at], takers + at * len(shapes), len(shapes))
        finally:
            PyMem_Free(takers)

    def __dealloc__(self):
        PyMem_Free(self.outlooks)


cdef void describe(
    Outlook* outlook, const Taker* takers, Py_ssize_t count, double size, double demand
) noexcept:
    cdef double pods = 0, shares = 0, gpu = 0, cores = 0, cpu = 0, memory = 0, votes = 0, vote
    cdef double[LEVELS + 1] mix
    cdef const Taker* taker
    cdef Py_ssize_t at, idle
    outlook.cards_per_mib = 1 / size if size else 0
    outlook.levels_per_mib = LEVELS / size if size else 0
    outlook.reach_per_slot = outlook.reach_per_core = UNBOUNDED
    for at in range(count):
        taker = &takers[at]
        pods += taker.pods
        shares += taker.pods * taker.share
        cores += taker.pods * taker.cores
        gpu += taker.pods * taker.share * taker.count
        cpu += taker.pods * taker.cpu
        memory += taker.pods * taker.memory
        votes += vote_of(taker)
    count_sizes(mix, takers, count, pods)
    expect_leftovers(outlook.leftover, mix)
    if not votes:
        return
    outlook.price = PRICE_WEIGHT * gpu / demand
    outlook.reach_per_slot = PICKINESS * shares / pods
    if cores:
        outlook.reach_per_core = PICKINESS * shares / cores
    set_scale(&outlook.cpu, cpu / gpu)
    set_scale(&outlook.memory, memory / gpu)
    for at in range(count):
        taker = &takers[at]
        vote = vote_of(taker) / votes
        if not vote:
            continue
        add_need(&outlook.cpu, taker.cpu, taker.share * taker.count, vote)
        add_need(&outlook.memory, taker.memory, taker.share * taker.count, vote)
        for idle in range(MOST_IDLE + 1 if taker.count > 1 and taker.share > 0.5 else 0):
            outlook.odd_cards[idle] += ODD_CARD_WEIGHT * vote * (idle % taker.count)


cdef int weigh_slices(Outlook* outlook, Geometry geometry, const Taker* takers, Py_ssize_t count) except -1:
    cdef dict instances = {}
    cdef Taker taker
    for taker in takers[:count]:
        if taker.pods:
            instances[taker.options] = instances.get(taker.options, 0) + taker.pods * taker.count
    total = sum(instances.values())
    return geometry.expect_waste(outlook.slice_waste, {key: each / total for key, each in instances.items()})


cdef inline double vote_of(const Taker* taker) noexcept:
    """Between one vote per pod and one per card, so that neither the many small nor the few large rule."""
    return taker.pods * sqrt(taker.share * taker.count)


cdef void count_sizes(double* mix, const Taker* takers, Py_ssize_t count, double pods) noexcept:
    cdef Py_ssize_t at
    for at in range(LEVELS + 1):
        mix[at] = 0
    for at in range(count if pods else 0):
        mix[max(<Py_ssize_t>(takers[at].share * LEVELS + 0.5), 1)] += takers[at].pods / pods


cdef void set_scale(HostOutlook* host, double mean_per_card) noexcept:
    if mean_per_card:
        host.steps_per_ratio = STEPS / (RATIO_SPAN * mean_per_card)
        host.steps_per_amount = STEPS / (AMOUNT_SPAN * mean_per_card)


cdef void add_need(HostOutlook* host, double amount, double gpu, double vote) noexcept:
    """The last two entries stay 0: with that much free, nothing is held to be short."""
    cdef double ratio = amount / gpu * host.steps_per_ratio, size = amount * host.steps_per_amount
    cdef int32_t step
    for step in range(<int32_t>min(ratio + 1, STEPS - 1.0) if ratio else 0):
        host.stranded[step] += vote * (1 - step / ratio)
    for step in range(<int32_t>min(size + 0.5, STEPS - 1.0)):
        host.barred[step] += BARRED_WEIGHT * vote
