"""Finds cards on one node for every container of a pod."""

from cpython.mem cimport PyMem_Free
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t
from libc.string cimport memcmp, memcpy, memset

from _fastfit.card cimport ALL_CORES, TIME_SLICED, Ask, Card
from _fastfit.card cimport cores_taken, lack_of_room, memory_taken, serves, take
from _fastfit.codes cimport DETAIL_SHIFT, Code, Policy
from _fastfit.containers cimport all_inherit, could_hold_all, keep_in_family, raise_peak, repeats
from _fastfit.links cimport Linker
from _fastfit.memory cimport zeroed
from _fastfit.picking cimport pick_lowest
from _fastfit.preference cimport preference
from _fastfit.query cimport Query
from _fastfit.roomiest cimport UNDECIDED
from _fastfit.slices cimport Surplus, keep_first_slice
from _fastfit.table cimport Entry, Row, Table

cdef enum:
    # A step tries one card for one container. Once a request has spent its own allowance,
    # each further node gets only a few, so that one hard pod cannot stall the server.
    STEPS_PER_NODE = 200000
    STEPS_PER_REQUEST = 4000000
    STEPS_WHEN_SPENT = 500
    MIB_SHIFT = 20


cdef class Search:
    """Scratch space for one query. The table's nodes must not change while it is in use."""

    def __cinit__(self, Table table not None, Query query not None, tuple only=None):
        cdef int32_t at, heir
        cdef tuple asks = only or query.asks
        self.table, self.query = table, query
        self.host_memory = table.columns.get("memory")
        self.by_id = query.allowed_ids is not None or query.denied_ids is not None
        self.limited = query.memory_quota != INT64_MAX or query.cores_quota != INT64_MAX
        self.steps_left_in_all = STEPS_PER_REQUEST
        self.ask_count = len(asks)
        self.asks = <Ask*>zeroed(2 * self.ask_count * sizeof(Ask))
        for at, (vendor, count, memory, percent, cores, minimum, lasting) in enumerate(asks):
            under_quota, vendor = vendor not in query.outside_quota, table.vendors.get(vendor, -1)
            self.asks[at] = Ask(vendor, count, memory, percent, cores, minimum, lasting, under_quota, 0, 0)
            self.asks[at].alone, self.asks[at].metered = query.mutex, query.metered
            self.several |= count > 1
        self.lasting = <int32_t*>zeroed(self.ask_count * sizeof(int32_t))
        # Large asks first fail soonest, and sorting puts equal asks side by side.
        for _, at in sorted([(ask[2:5] + ask[:2], at) for at, ask in enumerate(asks)], reverse=True):
            if self.asks[at].lasting:
                self.lasting[self.lasting_count] = at
                self.lasting_count += 1
        if query.heirs and only is None:
            self.kin, self.can_inherit = <Kin*>zeroed(self.ask_count * sizeof(Kin)), True
            for at in range(self.ask_count):
                self.kin[at] = Kin(-1, -1)
            for at, heir in query.heirs:
                self.kin[at].heir, self.kin[heir].giver = heir, at
                self.can_inherit &= self.asks[at].count <= self.asks[heir].count
        if query.allows_model is not None:
            self.model_allowed = <uint8_t*>zeroed(len(table.models))
            for model, at in table.models.items():
                self.model_allowed[at] = query.allows_model(model)
        if query.card_policy == Policy.FRAGMENTATION:
            self.outlooks = table.outlooks()
        self.linker = Linker(query.by_links) if table.linked else None
        self.width = table.widest
        self.start = <Card*>zeroed(3 * self.width * sizeof(Card))
        self.now, self.early = self.start + self.width, self.start + 2 * self.width
        self.origin = <int32_t*>zeroed(self.width * sizeof(int32_t))
        self.keys = <int64_t*>zeroed(self.width * sizeof(int64_t))
        self.peaks = <Peak*>zeroed(self.width * sizeof(Peak))
        self.picks = <int32_t*>zeroed(<size_t>self.width * self.ask_count * sizeof(int32_t))

    def __dealloc__(self):
        PyMem_Free(self.asks)
        PyMem_Free(self.lasting)
        PyMem_Free(self.kin)
        PyMem_Free(self.model_allowed)
        PyMem_Free(self.start)
        PyMem_Free(self.origin)
        PyMem_Free(self.keys)
        PyMem_Free(self.peaks)
        PyMem_Free(self.picks)

    cdef void glance(self, int32_t* verdicts) noexcept:
        """Give every row the verdict that its roomiest card settles, or UNDECIDED if it needs `judge`."""
        cdef Ask ask = self.asks[0]
        cdef bint simple = self.ask_count == 1 and ask.count == 1 and ask.cores < ALL_CORES and not ask.alone
        cdef Py_ssize_t row
        if simple and not (self.by_id or self.limited) and self.model_allowed == NULL:
            self.table.roomiest.judge(self.table.size, ask, verdicts)
        else:
            for row in range(self.table.size):
                verdicts[row] = UNDECIDED

    cdef int judge(self, int32_t row, bint choose) except -1:
        """Return the verdict on the row's cards. With `choose`, a fit leaves its cards for `chosen`."""
        cdef const Row* node = &self.table.rows[row]
        cdef int32_t at
        cdef int verdict
        if node.unreadable:
            return Code.CARDS_UNREADABLE | row << DETAIL_SHIFT
        if self.several and node.replicated:
            return self.judge_replicas(row, choose)
        self.measure_host(row)
        for at in range(self.ask_count):
            verdict = self.shortage(&self.asks[at], row)
            if verdict:
                return verdict
        if self.ask_count == 1 and not choose:
            if self.asks[0].count == 1 or not (self.limited or node.unified or self.query.same_numa):
                return Code.FITS
        self.gather(row, False)
        self.link(row, choose and (self.query.by_links or self.query.card_policy == Policy.FRAGMENTATION))
        verdict = self.lay_out(False)
        if verdict or self.kin == NULL or not (choose or self.query.must_inherit):
            return verdict
        # Passing cards on is only a preference here, and the search for that heeds no links.
        if self.linking and self.query.by_links and self.several and not self.query.must_inherit:
            return Code.FITS
        if all_inherit(self.asks, self.ask_count, self.kin, self.picks, self.width):
            return Code.FITS
        if self.can_inherit and self.lay_out(True) == Code.FITS:
            return Code.FITS
        verdict = self.lay_out(False)
        if verdict or not self.query.must_inherit:
            return verdict
        at = self.query.heirs[0][0]
        return Code.FITS if self.start[self.picks[at * self.width]].whole else Code.INIT_CARDS

    cdef void measure_host(self, int32_t row) noexcept:
        self.host_room = INT64_MAX
        if self.table.rows[row].unified:
            self.host_room = 0 if self.host_memory is None else max(self.host_memory.free[row], 0)
            self.host_room = max(self.host_room - self.query.host_memory, 0) >> MIB_SHIFT
            self.host_room -= self.surplus.on_host

    cdef void link(self, int32_t row, bint wanted) noexcept:
        self.linking = wanted and self.table.rows[row].linked
        if self.linking:
            self.linker.links, self.linker.origin = (<Entry>self.table.entries[row]).links, self.origin

    cdef int64_t allowance(self) noexcept:
        return max(min(<int64_t>STEPS_PER_NODE, self.steps_left_in_all), <int64_t>STEPS_WHEN_SPENT)

    cdef int lay_out(self, bint inheriting) noexcept:
        """Find cards for all asks among those gathered, and return the verdict."""
        cdef int64_t allowance = self.allowance()
        cdef bint found
        self.inheriting = inheriting
        self.obstacle = Code.CONTAINERS_TOGETHER
        if self.query.same_numa and self.ask_count == 1:
            self.obstacle = Code.NUMA
        if self.choose_greedily():
            return Code.FITS
        if not could_hold_all(self.start, self.count, self.asks, self.ask_count):
            return self.obstacle
        if <int64_t>self.ask_count * self.count > DEEPEST:
            return Code.SEARCH_LIMIT
        self.steps_left = allowance
        memcpy(self.now, self.start, self.count * sizeof(Card))
        found = self.explore(0, 0, 0)
        self.steps_left_in_all -= allowance - self.steps_left
        if found:
            return Code.FITS
        return self.obstacle if self.steps_left > 0 else Code.SEARCH_LIMIT

    cdef int judge_replicas(self, int32_t row, bint choose) except -1:
        """Judge the pod with one replica for each container, and the cost of the others set aside."""
        cdef const Row* node = &self.table.rows[row]
        cdef const Card* cards = self.table.cards + node.first_card
        cdef bint same_numa = self.query.same_numa
        cdef Surplus surplus = self.surplus
        cdef int32_t index
        cdef int verdict
        memcpy(self.asks + self.ask_count, self.asks, self.ask_count * sizeof(Ask))
        self.several = False
        try:
            for index in range(self.ask_count):
                verdict = keep_first_slice(
                    cards, node.card_count, self.asks, self.ask_count, index, same_numa, &self.surplus
                )
                if verdict:
                    return verdict
            return self.judge(row, choose)
        finally:
            memcpy(self.asks, self.asks + self.ask_count, self.ask_count * sizeof(Ask))
            self.several, self.surplus = True, surplus

    cdef tuple chosen(self, int32_t row):
        """For each ask, its cards as (id, MiB, cores), in the node's order."""
        cdef list card_ids = (<Entry>self.table.entries[row]).card_ids
        cdef const Ask* ask
        cdef int32_t index, at, nth, count
        cdef list result = [], cards
        for index in range(self.ask_count):
            ask, cards = &self.asks[index], []
            count = 1 if self.start[self.picks[index * self.width]].whole == TIME_SLICED else ask.count
            for at in sorted([self.picks[index * self.width + nth] for nth in range(count)]):
                cards.append((
                    card_ids[self.origin[at]],
                    memory_taken(&self.start[at], ask),
                    cores_taken(&self.start[at], ask),
                ))
            result.append(tuple(cards))
        return tuple(result)

    cdef int refusal(self, const Card* card, const Ask* ask, int32_t row, int32_t at) except -1:
        """Say why a card cannot serve an ask, or with no ask, why the pod may not use it at all."""
        cdef Card unsaturated
        cdef int code
        if card.state:
            return card.state
        if self.model_allowed != NULL and not self.model_allowed[card.model]:
            return Code.CARD_MODEL
        if self.by_id and not self.query.allows_id((<Entry>self.table.entries[row]).card_ids[at]):
            return Code.CARD_ID
        if ask == NULL:
            return Code.FITS
        if self.query.promised:
            unsaturated = card[0]
            unsaturated.saturated = unsaturated.busy = False
            card = &unsaturated
        code = lack_of_room(card, ask)
        if code or not (self.limited or self.host_room != INT64_MAX):
            return code
        if (ask.minimum if card.whole else memory_taken(card, ask)) > self.host_room:
            return Code.HOST_MEMORY
        if not ask.under_quota:
            return Code.FITS
        if not card.memory and self.query.memory_quota != INT64_MAX:
            return Code.QUOTA_SIZE_UNKNOWN
        return Code.QUOTA if self.over_quota(memory_taken(card, ask), cores_taken(card, ask)) else Code.FITS

    cdef inline bint over_quota(self, int64_t memory, int64_t cores) noexcept:
        memory, cores = memory + self.surplus.memory, cores + self.surplus.cores
        return memory > self.query.memory_quota or cores > self.query.cores_quota

    cdef int shortage(self, const Ask* ask, int32_t row) except -1:
        """Judge one ask alone. The reason is that of the last card needed, nearest misses first."""
        cdef const Row* node = &self.table.rows[row]
        cdef const Card* cards = self.table.cards + node.first_card
        cdef int32_t at, fitting = 0, misses = 0
        cdef int code, nearest = 0
        if node.uniform and ask.count == 1 and ask.vendor == node.roomiest.vendor and not self.by_id:
            # If the roomiest card serves, one does; and if it lacks memory, no other comes nearer.
            code = self.refusal(&node.roomiest, ask, row, 0)
            if code <= Code.CARD_MEMORY:
                return code
        for at in range(node.card_count):
            if cards[at].vendor != ask.vendor:
                continue
            code = self.refusal(&cards[at], ask, row, at)
            if code:
                self.keys[misses] = code
                misses += 1
                nearest = max(nearest, code)
            else:
                fitting += 1
                if fitting == ask.count:
                    return Code.FITS
        if fitting + misses < ask.count:
            return Code.TOO_FEW_CARDS | (fitting + misses) << DETAIL_SHIFT
        while ask.count > 1:
            for at in range(misses):
                fitting += self.keys[at] == nearest
            if fitting >= ask.count:
                break
            nearest -= 1
        return nearest

    cdef int gather(self, int32_t row, bint partitioned) except -1:
        cdef const Row* node = &self.table.rows[row]
        cdef const Card* cards = self.table.cards + node.first_card
        cdef int32_t at
        self.count = 0
        for at in range(node.card_count):
            if cards[at].partitioned == partitioned and not self.refusal(&cards[at], NULL, row, at):
                self.start[self.count], self.origin[self.count] = cards[at], at
                self.start[self.count].saturated &= not self.query.promised
                self.start[self.count].busy &= not self.query.promised
                self.start[self.count].waste = 0  # `repeats` compares whole cards.
                self.count += 1
        return 0

    cdef bint pick(self, int32_t index, const Card* cards) noexcept:
        """Give one ask the cards with the lowest keys among those that can serve it."""
        cdef int32_t at
        for at in range(self.count):
            if not serves(&cards[at], &self.asks[index]):
                self.keys[at] = INT64_MAX
        return self.pick_by_keys(cards, self.picks + index * self.width, self.asks[index].count)

    cdef bint pick_by_keys(self, const Card* cards, int32_t* picks, int32_t wanted) noexcept:
        cdef bint together = self.query.same_numa and wanted > 1
        # An init container's keys already say which cards it must stay on.
        if self.linking and (cards == self.now or self.ask_count == 1):
            return self.linker.pick(cards, self.count, self.keys, picks, wanted, together)
        return pick_lowest(cards, self.count, self.keys, picks, wanted, together)

    cdef bint choose_greedily(self) noexcept:
        cdef int32_t depth, index, at, policy = self.query.card_policy
        memcpy(self.now, self.start, self.count * sizeof(Card))
        for depth in range(self.lasting_count):
            index = self.lasting[depth]
            for at in range(self.count):
                self.keys[at] = preference(policy, self.outlooks, &self.now[at], &self.asks[index])
            if not self.pick(index, self.now):
                return False
            for at in range(self.asks[index].count):
                take(&self.now[self.picks[index * self.width + at]], &self.asks[index])
        return self.finish()

    cdef bint explore(self, int32_t depth, int32_t taken, int32_t first) noexcept:
        """Try every way on from here, but for those that mirror one already tried."""
        if depth == self.lasting_count:
            return self.finish()
        cdef const Ask* ask = &self.asks[self.lasting[depth]]
        cdef int32_t* picks = self.picks + self.lasting[depth] * self.width
        cdef bint together = self.query.same_numa and ask.count > 1
        cdef bint twin, has_inits = self.lasting_count < self.ask_count
        cdef int32_t at
        cdef Card before
        if taken == ask.count:
            twin = (
                depth + 1 < self.lasting_count
                and not has_inits
                and memcmp(ask, &self.asks[self.lasting[depth + 1]], sizeof(Ask)) == 0
            )
            return self.explore(depth + 1, 0, picks[0] if twin else 0)
        for at in range(first, self.count - (ask.count - taken) + 1):
            if self.steps_left <= 0:
                return False
            self.steps_left -= 1
            before = self.now[at]
            if not serves(&before, ask) or repeats(self.start, self.now, first, at, has_inits):
                continue
            if together and (before.numa < 0 or (taken and before.numa != self.now[picks[0]].numa)):
                continue
            picks[taken] = at
            take(&self.now[at], ask)
            if self.explore(depth, taken + 1, at + 1):
                return True
            self.now[at] = before
        return False

    cdef bint finish(self) noexcept:
        """With the lasting asks placed, place each init container, and check the pod's total."""
        cdef int64_t memory = 0, cores = 0, on_host = 0
        cdef int32_t index, at, nth
        cdef const Ask* ask
        cdef Card* card
        memset(self.peaks, 0, self.count * sizeof(Peak))
        for at in range(self.count):
            raise_peak(&self.peaks[at], &self.start[at], &self.now[at], NULL)
        memcpy(self.early, self.start, self.count * sizeof(Card))
        for index in range(self.ask_count if self.lasting_count < self.ask_count else 0):
            ask = &self.asks[index]
            if not ask.lasting:
                # Cards that the pod holds anyway come first, since a card is charged its peak.
                for at in range(self.count):
                    card = &self.early[at]
                    self.keys[at] = preference(self.query.card_policy, self.outlooks, card, ask)
                    self.keys[at] += (1LL << 30) * max(
                        <int64_t>self.start[at].free_memory - card.free_memory + memory_taken(card, ask)
                        - self.peaks[at].memory,
                        0,
                    )
                if self.inheriting:
                    keep_in_family(
                        index, self.asks, self.kin, self.picks, self.width, self.early, self.count, self.keys
                    )
                if not self.pick(index, self.early):
                    return False
            for nth in range(ask.count):
                at = self.picks[index * self.width + nth]
                if ask.lasting:
                    take(&self.early[at], ask)
                else:
                    raise_peak(&self.peaks[at], &self.start[at], &self.early[at], ask)
        if self.inheriting and not all_inherit(self.asks, self.ask_count, self.kin, self.picks, self.width):
            return False
        for index in range(self.ask_count):
            # Nothing limits a user of a whole card, so the host is charged what it says that it needs.
            if self.start[self.picks[index * self.width]].whole:
                on_host += <int64_t>self.asks[index].minimum * self.asks[index].count
            if not self.asks[index].under_quota:
                for nth in range(self.asks[index].count):
                    self.peaks[self.picks[index * self.width + nth]].outside_quota = True
        for at in range(self.count):
            if not self.peaks[at].outside_quota:
                memory += self.peaks[at].memory
                cores += self.peaks[at].cores
            on_host += 0 if self.start[at].whole else self.peaks[at].memory
        if on_host > self.host_room:
            self.obstacle = Code.HOST_MEMORY
        elif self.over_quota(memory, cores):
            self.obstacle = Code.QUOTA
        else:
            return True
        return False
