"""What it costs to put a pod on each node that fits it. Lower is better."""

cimport cython
from cpython.mem cimport PyMem_Free
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint64_t

from _fastfit.card cimport Ask, Card, instance_waste, is_idle, memory_taken, present_waste, serves, waste_with
from _fastfit.codes cimport Policy
from _fastfit.forecast cimport Outlook, node_waste
from _fastfit.instances cimport Instances, free_options, placement_of
from _fastfit.memory cimport zeroed
from _fastfit.placement cimport Placement, lowest_bit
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
    ASKS_KEPT = 32
    # A node's cost by its links and its cost by the policy share one number, in either order.
    LINK_BITS = 22
    WORST_LINKS = (1 << LINK_BITS) - 1
    POLICY_BITS = 38

# Among nodes that waste the same, the one with less GPU free wins.
cdef float FULLER_FIRST = 0.0005


cdef struct Taking:
    # What a pod would do to a node's cards.
    float waste
    float gpu
    int32_t idle_cards
    int32_t links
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
    Table table, Query query, Search search, Instances instances, Mask mask, const int32_t* places,
    int32_t* scratch, Verdicts verdicts,
) except -1:
    """`places` gives each row's place in the offer, counted from 1, or 0 if it is out of the running.

    `scratch` has room for a number for each row.
    """
    cdef Column cpu_column = table.columns.get("cpu"), memory_column = table.columns.get("memory")
    cdef bint grouped = query.rules.has_preferences or table.discouraged > 0
    cdef const Outlook* outlooks = table.outlooks()
    cdef const Outlook* outlook
    cdef int policy = query.node_policy
    cdef Row* node
    cdef int32_t nth, row
    cdef int64_t cost, cpu, memory
    cdef float waste
    cdef Taking taking = Taking(0, 0, 0, 0, 0)
    cdef Takings known = None, linked = None
    cdef bint links_first = False
    if search is not None and policy == Policy.FRAGMENTATION:
        known = takings_for(table, query, search, None)
    if search is not None and table.linked:
        if query.by_links or (search.several and query.card_policy == Policy.FRAGMENTATION):
            choice = query.by_links, query.card_policy, query.same_numa, query.allowed_ids, query.denied_ids
            linked = takings_for(table, query, search, choice)
            # The least useful card is on a full node, which is not where a pod that spreads wants to be.
            links_first = query.by_links and (search.several or policy != Policy.SPREAD)
    verdicts.prepare_costs()
    for nth in range(list_running(places, table.size, scratch)):
        row = scratch[nth]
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
                    if instances is not None and node.partitioned:
                        known.rows[row] = take_instances(instances, row, outlooks)
                    else:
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
        if linked is not None:
            if not node.appraisal:
                appraise(table, node, outlooks, cpu, memory)
            if linked.rows[row].appraisal != node.appraisal:
                linked.rows[row] = Taking(0, 0, 0, cost_of_links(search, row), node.appraisal)
            cost = with_links(cost, linked.rows[row].links, links_first)
        cost = 2 * cost + (node.locked if search is not None else 0)
        verdicts.record(places[row] - 1, cost, group_of(table, query, mask, row) if grouped else 0)
    return 0


cdef inline int32_t list_running(const int32_t* places, int32_t size, int32_t* rows) noexcept:
    """Which rows fit cannot be foreseen. With no branch on it, the processor scores several at once."""
    cdef int32_t row, count = 0
    for row in range(size):
        rows[count] = row
        count += places[row] != 0
    return count


cdef inline int64_t with_links(int64_t cost, int64_t links, bint links_first) noexcept:
    cdef int64_t half = 1LL << (POLICY_BITS - 1)
    cost = min(max(cost, -half), half - 1)
    return links * 2 * half + cost if links_first else cost * (1 << LINK_BITS) + links


cdef int32_t cost_of_links(Search search, int32_t row) except -1:
    """How poorly the pod's sets of cards would be connected, or else how useful its single cards are."""
    cdef const int32_t* picks
    cdef int64_t total = 0
    cdef int32_t index, at, count
    # MIG instances do not talk to each other over links.
    if not search.table.rows[row].linked or search.table.rows[row].partitioned or search.judge(row, True):
        return WORST_LINKS if search.several else 0
    for index in range(search.ask_count):
        picks, count = search.picks + index * search.width, search.asks[index].count
        if search.start[picks[0]].whole:
            continue
        if count > 1:
            total += search.linker.among(picks, count) * 2 // (count * (count - 1))
        for at in range(0 if search.several else search.count):
            if serves(&search.start[at], &search.asks[index]):
                total += search.linker.between(at, picks, 1)
    total = min(total, <int64_t>WORST_LINKS)
    return WORST_LINKS - total if search.several else total


cdef Takings takings_for(Table table, Query query, Search search, choice):
    """`choice` is whatever else the figures depend on."""
    models = None if search.model_allowed == NULL else search.model_allowed[:len(table.models)]
    key = query.asks, models, query.mutex, query.metered, query.names_mig, choice
    # The dict is kept in order of use, so its first key is the one to drop.
    cdef Takings known = table.takings.pop(key, None) or Takings(table.capacity)
    if len(table.takings) >= ASKS_KEPT:
        del table.takings[next(iter(table.takings))]
    table.takings[key] = known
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
    cdef Taking taking = Taking(0, 0, 0, 0, node.appraisal)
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


cdef Taking take_instances(Instances instances, int32_t row, const Outlook* outlooks) noexcept:
    """An estimate too: each instance costs what the best first one of its container would."""
    cdef Search search = instances.search
    cdef const Row* node = &search.table.rows[row]
    cdef const Card* card
    cdef const Ask* ask
    cdef const Placement* placement
    cdef Taking best, taking = Taking(0, 0, 0, 0, node.appraisal)
    cdef int32_t index, at
    cdef uint64_t options
    cdef float waste
    for index in range(search.ask_count):
        ask, best = &search.asks[index], Taking(0, 0, 0, 0, 0)
        for at in range(node.card_count):
            card = &search.table.cards[node.first_card + at]
            if card.state or not card.partitioned or (ask.alone and card.busy):
                continue
            if search.model_allowed != NULL and not search.model_allowed[card.model]:
                continue
            options = free_options(instances, card, index)
            while options:
                placement = placement_of(instances, card, lowest_bit(options))
                waste = instance_waste(&outlooks[card.kind], card, ask, placement)
                if not best.gpu or waste < best.waste:
                    best = Taking(waste, placement.memory * outlooks[card.kind].cards_per_mib, 0, 0, 0)
                    best.idle_cards = is_idle(card)
                options &= options - 1
        taking.waste += best.waste * ask.count
        taking.gpu += best.gpu * ask.count
        taking.idle_cards += best.idle_cards
    return taking if taking.gpu else take_cards(search.table, search, row, outlooks)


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
            usable &= not card.partitioned
            usable &= search.model_allowed == NULL or search.model_allowed[card.model] != 0
        places[count] = at
        room = (card.free_memory >= memory) & (card.free_cores >= cores) & (card.free_slots > 0)
        count += usable & room & (((card.saturated > ask.metered) | (card.busy & ask.alone)) == 0)
    return count


cdef int32_t group_of(Table table, Query query, Mask mask, int32_t row) except -1:
    if not mask.groups[row]:
        appeal = query.rules.appeal((<Entry>table.entries[row]).traits)
        mask.groups[row] = mask.group_ids.setdefault(appeal, len(mask.group_ids) + 1)
    return mask.groups[row]
