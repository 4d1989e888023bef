"""What it costs to put a pod on each node that fits it. Lower is better."""

cimport cython
from cpython.mem cimport PyMem_Free
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint64_t

from _fastfit.card cimport Ask, Card, is_idle, memory_taken, present_waste, waste_with
from _fastfit.codes cimport Policy
from _fastfit.forecast cimport Outlook, node_waste
from _fastfit.memory cimport zeroed
from _fastfit.query cimport Query
from _fastfit.search cimport Search
from _fastfit.table cimport SCALE, UNADVERTISED, Column, Entry, Mask, Row, Table
from _fastfit.verdicts cimport Verdicts

cdef enum:
    # A pod without GPUs that strands less than a hundredth of a card is harmless.
    HARMLESS = SCALE // 100
    # Best fit weighs a card like this much CPU.
    MILLICORES_PER_CARD = 16000
    # A card's key is its added waste, above its place on the node.
    PLACE_BITS = 20
    ASKS_KEPT = 64

# Among nodes that waste the same, the one with less GPU free wins.
cdef float FULLER_FIRST = 0.0005


cdef struct Taking:
    # What a pod would do to a node's cards.
    float waste
    float gpu
    int32_t idle_cards
    uint64_t appraisal  # of the row, when this was worked out


@cython.final
cdef class Takings:
    """Each row's Taking for one set of asks. Pods repeat their asks, and few rows change between two."""

    cdef Taking* rows

    def __cinit__(self, Py_ssize_t capacity):
        self.rows = <Taking*>zeroed(capacity * sizeof(Taking))

    def __dealloc__(self):
        PyMem_Free(self.rows)


cdef int score(
    Table table, Query query, Search search, Mask mask, const int32_t* places, Verdicts verdicts
) except -1:
    """`places` gives each row's place in the offer, counted from 1, or 0 if it is out of the running."""
    cdef Column cpu_column = table.columns.get("cpu"), memory_column = table.columns.get("memory")
    cdef bint grouped = query.rules.has_preferences or table.discouraged > 0
    cdef const Outlook* outlooks = table.outlooks()
    cdef const Outlook* outlook
    cdef int policy = query.node_policy
    cdef Row* node
    cdef int32_t row
    cdef int64_t cost, cpu, memory
    cdef float waste
    cdef Taking taking = Taking(0, 0, 0, 0)
    cdef Takings known = None
    if search is not None and policy == Policy.FRAGMENTATION:
        known = takings_for(table, query, search)
    verdicts.prepare_costs()
    for row in range(table.size):
        if not places[row]:
            continue
        node = &table.rows[row]
        cpu, memory = free_amount(cpu_column, row), free_amount(memory_column, row)
        if policy == Policy.BESTFIT:
            cost = node.free_gpu + min(cpu, <int64_t>1 << 40) * SCALE // MILLICORES_PER_CARD
        elif search is not None and policy != Policy.FRAGMENTATION:
            cost = node.fullness if policy == Policy.SPREAD else -node.fullness
        elif not node.free_gpu:
            cost = 0
        else:
            outlook = &outlooks[node.kind]
            if not node.appraisal:
                appraise(table, node, outlooks, cpu, memory)
            if search is not None:
                if known.rows[row].appraisal != node.appraisal:
                    known.rows[row] = take_cards(table, search, row, outlooks)
                taking = known.rows[row]
            waste = taking.waste - node.waste + node_waste(
                outlook,
                max(node.free_gpu * <float>(1.0 / SCALE) - taking.gpu, <float>0),
                max(node.idle_cards - taking.idle_cards, 0),
                max(cpu - query.host_cpu, 0),
                max(memory - query.host_memory, 0),
            )
            cost = <int64_t>(waste * outlook.worth * SCALE)
            cost = cost // HARMLESS if search is None else cost + <int64_t>(node.free_gpu * FULLER_FIRST)
        cost = 2 * cost + (node.locked and search is not None)
        verdicts.record(places[row] - 1, cost, group_of(table, query, mask, row) if grouped else 0)
    return 0


cdef Takings takings_for(Table table, Query query, Search search):
    models = None if search.model_allowed == NULL else search.model_allowed[:len(table.models)]
    # The dict is kept in order of use, so its first key is the one to drop.
    cdef Takings known = table.takings.pop((query.asks, models), None) or Takings(table.capacity)
    if len(table.takings) >= ASKS_KEPT:
        del table.takings[next(iter(table.takings))]
    table.takings[query.asks, models] = known
    return known


cdef inline int64_t free_amount(Column column, int32_t row) noexcept:
    if column is None or column.allocatable[row] == UNADVERTISED:
        return INT64_MAX
    return max(column.free[row], 0)


cdef void appraise(Table table, Row* node, const Outlook* outlooks, int64_t cpu, int64_t memory) noexcept:
    cdef float free_gpu = node.free_gpu * <float>(1.0 / SCALE)
    cdef Card* cards = table.cards + node.first_card
    cdef int32_t at
    node.waste = node_waste(&outlooks[node.kind], free_gpu, node.idle_cards, cpu, memory)
    for at in range(node.card_count):
        cards[at].waste = present_waste(&outlooks[cards[at].kind], &cards[at])
    table.appraisals += 1
    node.appraisal = table.appraisals


cdef inline Taking take_cards(Table table, Search search, int32_t row, const Outlook* outlooks) noexcept:
    """An estimate: each container takes the cards that suit it best, as if it were the pod's only one."""
    cdef const Row* node = &table.rows[row]
    cdef const Card* cards = table.cards + node.first_card
    cdef const Card* card
    cdef Ask ask
    cdef int64_t* keys = search.keys
    cdef Taking taking = Taking(0, 0, 0, node.appraisal)
    cdef int32_t index, at, nth, count
    cdef int64_t least, last
    for index in range(search.ask_count):
        ask = search.asks[index]
        if search.lasting_count and not ask.lasting:
            continue
        count = list_roomy(search, cards, node.card_count, node.uniform, &ask)
        least = INT64_MAX
        for nth in range(count):
            card = &cards[keys[nth]]
            keys[nth] += (1 << PLACE_BITS) * <int64_t>(
                (waste_with(&outlooks[card.kind], card, &ask, memory_taken(card, &ask)) - card.waste) * SCALE
            )
            least = min(keys[nth], least)
        for nth in range(min(ask.count, count)):
            if nth:
                # Keys are distinct, so the next is the least above the last.
                last, least = least, INT64_MAX
                for at in range(count):
                    least = min(keys[at] if keys[at] > last else INT64_MAX, least)
            card = &cards[least & ((1 << PLACE_BITS) - 1)]
            taking.waste += (least >> PLACE_BITS) * <float>(1.0 / SCALE)
            taking.idle_cards += is_idle(card)
            if card.whole:
                taking.gpu += <float>1 / card.slots
            else:
                taking.gpu += memory_taken(card, &ask) * outlooks[card.kind].cards_per_mib
    return taking


cdef inline int32_t list_roomy(
    Search search, const Card* cards, int32_t total, bint uniform, const Ask* ask
) noexcept:
    """Write the places of the cards with room into `search.keys`, and return how many there are.

    Which cards have room cannot be foreseen, so there is no branch on it.
    """
    cdef int64_t* places = search.keys
    cdef const Card* card
    cdef int32_t at, count = 0, memory = 0, cores = 0
    cdef bint room, usable = False
    for at in range(total):
        card = &cards[at]
        if at == 0 or not uniform:
            memory = 0 if card.whole else memory_taken(card, ask)
            cores = 0 if card.whole else ask.cores
            usable = card.vendor == ask.vendor and card.memory >= ask.minimum and not card.state
            usable &= search.model_allowed == NULL or search.model_allowed[card.model] != 0
        places[count] = at
        room = (card.free_memory >= memory) & (card.free_cores >= cores) & (card.free_slots > 0)
        count += usable & room & (card.saturated == 0)
    return count


cdef int32_t group_of(Table table, Query query, Mask mask, int32_t row) except -1:
    if not mask.groups[row]:
        appeal = query.rules.appeal((<Entry>table.entries[row]).traits)
        mask.groups[row] = mask.group_ids.setdefault(appeal, len(mask.group_ids) + 1)
    return mask.groups[row]
