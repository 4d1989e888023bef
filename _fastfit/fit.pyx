"""The kernel's questions: which nodes fit a pod, and with which cards.

Each takes an overlay: loads that stand in for their rows during that one call.
"""

from cpython.mem cimport PyMem_Free
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint64_t

from _fastfit.card cimport Ask, Card, memory_taken, serves
from _fastfit.codes cimport DETAIL_SHIFT, Code
from _fastfit.instances cimport Instances, free_options
from _fastfit.memory cimport zeroed
from _fastfit.names cimport Offer
from _fastfit.placement cimport count_bits
from _fastfit.query cimport Query
from _fastfit.roomiest cimport UNDECIDED
from _fastfit.rules cimport (
    IS_CORDONED,
    IS_LEAVING,
    JUDGED,
    UNSELECTED,
    UNTOLERATED,
    UNTOLERATED_EVICTION,
    WRONG_NAME,
)
from _fastfit.scoring cimport score
from _fastfit.search cimport Search
from _fastfit.table cimport Column, Entry, Mask, Table
from _fastfit.verdicts cimport Verdicts


def scan(
    Table table not None,
    Query query not None,
    Offer offer not None,
    list overlay not None,
    bint scored,
    last_resorts=(),
    dict refused=None,
):
    """Give each offered node its first failure, and with `scored`, each that fits its cost.

    A pod with cards is kept from the nodes named in `last_resorts` while any other fits.
    `refused` has, by name, the verdicts on nodes that fit here but that the caller has found wanting.
    """
    if offer.index is not table.name_index:
        raise ValueError("the offer was made before a node came or went")
    cdef Verdicts verdicts = Verdicts(offer)
    cdef Search search = Search(table, query) if query.asks else None
    cdef Instances instances = instances_for(search)
    cdef Mask mask = table.mask(query.rules)
    cdef list covered = table.lay_over(overlay)
    cdef int32_t* lacking = NULL
    cdef int32_t* places
    cdef int32_t* on_cards
    cdef Py_ssize_t at
    cdef int32_t row
    cdef int verdict
    try:
        lacking = <int32_t*>zeroed(3 * table.size * sizeof(int32_t))
        # Backwards, so that the first resource that is short has the last word.
        for at in reversed(range(len(query.resources))):
            mark_short(table, query, at, 0, table.size, lacking)
        places, on_cards = lacking + table.size, lacking + 2 * table.size
        if search is not None:
            search.glance(on_cards)
        # Rows are judged in the order in which they lie in memory, whatever that of the offer.
        for at in range(offer.count):
            row = offer.spans[at].row
            if row < 0:
                verdicts.codes[at] = Code.UNKNOWN_NODE
            else:
                places[row] = at + 1
        for row in range(table.size):
            if not places[row]:
                continue
            verdict = first_failure(table, query, mask, row, lacking[row])
            verdict |= on_cards[row] & -<int32_t>(verdict == Code.FITS)
            if verdict == UNDECIDED:
                verdict = judge(search, instances, row, False)
            verdicts.codes[places[row] - 1] = verdict
            verdicts.fitting += verdict == Code.FITS
            places[row] *= verdict == Code.FITS
        if refused:
            refuse(table, refused, places, verdicts)
        if last_resorts and search is not None:
            pass_over(table, last_resorts, places, verdicts)
        if scored:
            score(table, query, search, instances, mask, places, lacking, verdicts)
    finally:
        PyMem_Free(lacking)
        table.restore(covered)
    return verdicts


def assign(Table table not None, Query query not None, str name, list overlay not None):
    """Return one node's first failure, and when there is none, the cards for each ask."""
    if name not in table.row_of:
        return Code.UNKNOWN_NODE, ()
    cdef int32_t row = table.row_of[name], lacking = 0
    cdef Search search = Search(table, query) if query.asks else None
    cdef Instances instances = instances_for(search)
    cdef list covered = table.lay_over(overlay)
    cdef int verdict
    try:
        for at in reversed(range(len(query.resources))):
            mark_short(table, query, at, row, 1, &lacking)
        verdict = first_failure(table, query, table.mask(query.rules), row, lacking)
        if verdict or search is None:
            return verdict, ()
        verdict = judge(search, instances, row, True)
        if verdict:
            return verdict, ()
        if instances is not None and table.rows[row].partitioned:
            return verdict, instances.chosen(row)
        return verdict, search.chosen(row)
    finally:
        table.restore(covered)


def failures(Table table not None, Query query not None, str name, list overlay not None):
    """Return all of one node's failures: resources, then rules and ports, then cards."""
    if name not in table.row_of:
        return [Code.UNKNOWN_NODE]
    cdef int32_t row = table.row_of[name], lacking
    cdef int breaches = breaches_at(table, query, table.mask(query.rules), row)
    cdef Search search = Search(table, query) if query.asks else None
    cdef list covered = table.lay_over(overlay), found = []
    try:
        for at in range(len(query.resources)):
            lacking = 0
            mark_short(table, query, at, row, 1, &lacking)
            found.append(lacking)
        found.append(Code.AFFINITY if breaches & UNSELECTED else 0)
        found.append(Code.NODE_NAME if breaches & WRONG_NAME else 0)
        found.append(Code.PORTS if ports_clash(table, query, row) else 0)
        found.append(Code.EVICTING_TAINT if breaches & UNTOLERATED_EVICTION else 0)
        found.append(Code.TAINT if breaches & UNTOLERATED else 0)
        found.append(Code.CORDONED if breaches & IS_CORDONED else 0)
        found.append(Code.LEAVING if breaches & IS_LEAVING else 0)
        if search is not None:
            found.append(judge(search, instances_for(search), row, False))
    finally:
        table.restore(covered)
    return [verdict for verdict in found if verdict]


def most_copies(Table table not None, Query query not None, Offer offer not None, list overlay not None):
    """For each offered node that fits the pod, return an upper bound on how many such pods it could take."""
    cdef Verdicts verdicts = scan(table, query, offer, overlay, False)
    cdef Search search = Search(table, query)
    cdef Instances instances = instances_for(search)
    cdef list covered = table.lay_over(overlay)
    cdef int64_t* most = NULL
    cdef int64_t amount
    cdef Column column
    cdef const Ask* ask
    cdef Py_ssize_t at
    cdef int32_t row, index
    try:
        most = <int64_t*>zeroed(table.size * sizeof(int64_t))
        for row in range(table.size):
            most[row] = INT32_MAX
        for name, amount, _ in query.resources:
            column = table.columns.get(name)
            for row in range(table.size if amount and column is not None else 0):
                if column.allocatable[row] >= 0:
                    most[row] = min(most[row], column.free[row] // amount)
        for index in range(search.ask_count):
            ask = &search.asks[index]
            for at in range(offer.count if ask.lasting and ask.count else 0):
                if not verdicts.codes[at]:
                    row = offer.spans[at].row
                    amount = shares_left(table, row, ask) + instances_left(instances, row, index)
                    most[row] = min(most[row], amount // ask.count)
        return {
            offer.name(at): max(most[offer.spans[at].row], 1)
            for at in range(offer.count)
            if not verdicts.codes[at]
        }
    finally:
        PyMem_Free(most)
        table.restore(covered)


cdef int64_t shares_left(Table table, int32_t row, const Ask* ask) noexcept:
    """How many times the node's cards could serve the ask, each counted by itself."""
    cdef const Card* card
    cdef int64_t total = 0
    cdef int32_t at, shares
    for at in range(table.rows[row].card_count):
        card = table.cards + table.rows[row].first_card + at
        if not serves(card, ask):
            continue
        shares = 1 if ask.alone else card.free_slots
        if not card.whole:
            shares = min(shares, card.free_memory // memory_taken(card, ask))
            if ask.cores:
                shares = min(shares, card.free_cores // ask.cores)
        total += shares
    return total


cdef int64_t instances_left(Instances instances, int32_t row, int32_t index) noexcept:
    cdef const Card* card
    cdef int64_t total = 0
    cdef int32_t at
    for at in range(0 if instances is None else instances.table.rows[row].card_count):
        card = instances.table.cards + instances.table.rows[row].first_card + at
        if card.partitioned:
            total += count_bits(free_options(instances, card, index))
    return total


cdef Instances instances_for(Search search):
    """None unless the pod asks for a vendor of which some node has MIG cards."""
    if search is None or not search.table.partitioned:
        return None
    for ask in search.query.asks:
        if ask[0] == search.table.mig_vendor:
            return Instances(search)
    return None


cdef inline int judge(Search search, Instances instances, int32_t row, bint choose) except -1:
    if instances is not None and search.table.rows[row].partitioned:
        return instances.judge(row, choose)
    return search.judge(row, choose)


cdef int refuse(Table table, dict refused, int32_t* places, Verdicts verdicts) except -1:
    cdef int32_t row
    for name, verdict in refused.items():
        row = table.row_of[name]
        if places[row]:
            verdicts.codes[places[row] - 1] = verdict
            verdicts.fitting -= 1
            places[row] = 0
    return 0


cdef int pass_over(Table table, names, int32_t* places, Verdicts verdicts) except -1:
    cdef list fitting = []
    cdef int32_t row
    for name in names:
        row = table.row_of.get(name, -1)
        if row >= 0 and places[row]:
            fitting.append(row)
    if len(fitting) < verdicts.fitting:
        for row in fitting:
            verdicts.codes[places[row] - 1] = Code.PASSED_OVER
            places[row] = 0
        verdicts.fitting -= len(fitting)
    return 0


cdef inline int first_failure(Table table, Query query, Mask mask, int32_t row, int32_t lacking) except -1:
    """Everything but cards, in kube-scheduler's order."""
    cdef int breaches = breaches_at(table, query, mask, row)
    if breaches != JUDGED:
        if breaches & IS_LEAVING:
            return Code.LEAVING
        if breaches & IS_CORDONED:
            return Code.CORDONED
        if breaches & WRONG_NAME:
            return Code.NODE_NAME
        if breaches & UNTOLERATED:
            return Code.TAINT
        return Code.AFFINITY if breaches & UNSELECTED else Code.RESERVED_APART
    if len(query.ports) and ports_clash(table, query, row):
        return Code.PORTS
    return lacking


cdef inline int breaches_at(Table table, Query query, Mask mask, int32_t row) except -1:
    if not mask.breaches[row]:
        mask.breaches[row] = query.rules.breaches((<Entry>table.entries[row]).traits)
    return mask.breaches[row]


cdef bint ports_clash(Table table, Query query, int32_t row) except -1:
    for used_protocol, used_port, used_address in (<Entry>table.entries[row]).load.ports:
        for protocol, port, address in query.ports:
            if port == used_port and protocol == used_protocol:
                if address == used_address or address == "0.0.0.0" or used_address == "0.0.0.0":
                    return True
    return False


cdef int mark_short(
    Table table, Query query, int32_t index, Py_ssize_t first, Py_ssize_t count, int32_t* verdicts
) except -1:
    """Overwrite the verdict of each of `count` rows that lacks one resource."""
    cdef int64_t amount
    cdef bint optional
    name, amount, optional = query.resources[index]
    cdef Column column = table.columns.get(name)
    cdef int32_t insufficient = Code.INSUFFICIENT | index << DETAIL_SHIFT
    cdef int32_t exceeds = Code.EXCEEDS_NODE | index << DETAIL_SHIFT
    cdef Py_ssize_t at
    if column is None:
        for at in range(0 if optional else count):
            verdicts[at] = exceeds
        return 0
    cdef const int64_t* free = column.free + first
    cdef const int64_t* allocatable = column.allocatable + first
    cdef int32_t is_short, too_small, skipped = -optional
    # Masks made from sign bits, with no branch or 64-bit comparison, so that plain SSE2 can vectorise it.
    for at in range(count):
        too_small = all_ones_if_negative(allocatable[at] - amount)
        is_short = all_ones_if_negative(free[at] - amount)
        is_short &= ~(skipped & all_ones_if_negative(allocatable[at]))
        verdicts[at] ^= is_short & (verdicts[at] ^ insufficient ^ (too_small & (insufficient ^ exceeds)))
    return 0


cdef inline int32_t all_ones_if_negative(int64_t number) noexcept:
    return -<int32_t>(<uint64_t>number >> 63)
