"""Finds MIG instances on one node for every container of a pod.

An instance lasts as long as its pod, so init containers count like the others. A container may have several
on one card.
"""

from cpython.mem cimport PyMem_Free
from libc.stdint cimport INT32_MAX, INT64_MAX, INT64_MIN, int32_t, int64_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from _fastfit.card cimport Ask, Card, instance_memory, take_instance, wants_whole_card
from _fastfit.codes cimport Code, Policy
from _fastfit.geometry cimport Geometry
from _fastfit.memory cimport zeroed
from _fastfit.placement cimport Placement, count_bits, lowest_bit
from _fastfit.preference cimport instance_preference
from _fastfit.search cimport DEEPEST, Search
from _fastfit.slices cimport Surplus
from _fastfit.table cimport Entry, Row


cdef class Instances:
    """Scratch space for one query, beside its search. It judges the rows that have MIG cards."""

    def __cinit__(self, Search search not None):
        cdef int32_t index, kind
        cdef const Ask* ask
        cdef Geometry geometry
        self.table, self.query, self.search = search.table, search.query, search
        self.vendor, self.geometries = self.table.vendors[self.table.mig_vendor], self.table.geometries
        self.kinds = len(self.geometries)
        self.options = <uint64_t*>zeroed(<size_t>search.ask_count * self.kinds * sizeof(uint64_t))
        self.users = <int32_t*>zeroed(search.width * sizeof(int32_t))
        for index in range(search.ask_count):
            ask = &search.asks[index]
            if ask.vendor != self.vendor:
                continue
            self.wanted += ask.count
            # Whoever asks for several whole cards counts on links between them, which instances lack.
            if ask.count > 1 and ask.percent == 100 and not self.query.names_mig:
                continue
            for (_, _, size, _, _, _), kind in self.table.kinds.items():
                geometry = self.geometries[kind]
                if geometry is not None and ask.minimum <= size:
                    self.options[index * self.kinds + kind] = geometry.options(
                        instance_memory(size, ask), wants_whole_card(ask)
                    )
        if others := tuple([each for each in self.query.asks if each[0] != self.table.mig_vendor]):
            self.rest = Search(self.table, self.query, others)
        self.simple = self.wanted == 1 and not (others or search.limited or search.by_id or self.query.mutex)
        if self.wanted <= DEEPEST:
            self.list_instances()

    def __dealloc__(self):
        PyMem_Free(self.options)
        PyMem_Free(self.users)
        PyMem_Free(self.instances)

    cdef int list_instances(self) except -1:
        cdef const Ask* asks = self.search.asks
        cdef int32_t index, nth, first = 0
        cdef bint apart = self.query.mutex or self.query.same_numa
        self.instances = <Instance*>zeroed(self.wanted * sizeof(Instance))
        sizes = [
            (not wants_whole_card(&asks[index]), -asks[index].percent, -asks[index].memory, index)
            for index in range(self.search.ask_count)
            if asks[index].vendor == self.vendor
        ]
        for _, _, _, index in sorted(sizes):
            for nth in range(first, first + asks[index].count):
                self.instances[nth] = Instance(index, first, 0, 0, 0)
            first += asks[index].count
        for nth in reversed(range(self.wanted - 1)):
            index, first = self.instances[nth].ask, self.instances[nth + 1].ask
            if index == first or not (
                apart or memcmp(self.options + index * self.kinds, self.options + first * self.kinds,
                                self.kinds * sizeof(uint64_t))
            ):
                self.instances[nth].twins = self.instances[nth + 1].twins + 1
        return 0

    cdef int judge(self, int32_t row, bint choose) except -1:
        """As `Search.judge`. A pod's cards of this vendor are all in MIG mode, or none is."""
        cdef const Row* node = &self.table.rows[row]
        cdef const Card* cards = self.table.cards + node.first_card
        cdef int32_t at
        cdef int on_shares = Code.FITS, verdict
        if self.simple and node.uniform and not (choose or node.unified):
            if self.search.model_allowed == NULL and self.options[node.kind]:
                return Code.FITS if node.free_placements & self.options[node.kind] else Code.MIG_PLACEMENT
        self.on_shares = False
        for at in range(node.card_count):
            if cards[at].vendor == self.vendor and not cards[at].partitioned:
                on_shares = self.search.judge(row, choose)
                if not on_shares:
                    self.on_shares = True
                    return Code.FITS
                break
        verdict = self.judge_instances(row, choose)
        if verdict:
            # A verdict with a detail is no nearer for that.
            return on_shares if verdict < on_shares <= Code.PASSED_OVER else verdict
        if self.rest is None:
            return Code.FITS
        self.rest.surplus = Surplus(self.memory, self.cores, self.memory)
        return self.rest.judge(row, choose)

    cdef int judge_instances(self, int32_t row, bint choose) except -1:
        cdef Search search = self.search
        cdef int32_t index
        cdef int verdict
        for index in range(search.ask_count):
            verdict = self.shortage(index, row) if search.asks[index].vendor == self.vendor else Code.FITS
            if verdict:
                return verdict
        search.gather(row, True)
        if self.wanted > 8 * search.count:
            return Code.MIG_PLACEMENT
        if self.wanted > DEEPEST:
            return Code.SEARCH_LIMIT
        search.measure_host(row)
        self.memory_limit = min(self.query.memory_quota, search.host_room)
        self.cores_limit = self.query.cores_quota
        verdict = self.lay_out(row, choose)
        if verdict != Code.MIG_PLACEMENT:
            return verdict
        # Lift each limit in turn, to learn which is in the way.
        if search.limited:
            self.memory_limit, self.cores_limit = search.host_room, INT64_MAX
            if not self.lay_out(row, False):
                return Code.QUOTA
        if search.host_room != INT64_MAX:
            self.memory_limit = INT64_MAX
            if not self.lay_out(row, False):
                return Code.HOST_MEMORY
        return verdict

    cdef int shortage(self, int32_t index, int32_t row) except -1:
        """Return the nearest miss if no card has even one instance for the ask."""
        cdef const Row* node = &self.table.rows[row]
        cdef const Ask* ask = &self.search.asks[index]
        cdef const Card* card
        cdef int32_t at
        cdef int code, nearest = 0
        for at in range(node.card_count):
            card = &self.table.cards[node.first_card + at]
            if not card.partitioned:
                continue
            code = self.search.refusal(card, NULL, row, at)
            if code:
                pass
            elif not self.options[index * self.kinds + card.kind]:
                code = Code.CARD_TOO_SMALL
                if wants_whole_card(ask) and not ask.memory and ask.minimum <= card.memory:
                    code = Code.MIG_NOT_WHOLE
            elif not free_options(self, card, index):
                code = Code.MIG_PLACEMENT
            elif ask.alone and card.busy and not self.query.promised:
                code = Code.CARD_NOT_IDLE
            else:
                return Code.FITS
            nearest = max(nearest, code)
        return nearest

    cdef int lay_out(self, int32_t row, bint choose) except -1:
        cdef int64_t allowance = self.search.allowance() + self.wanted * self.search.count
        cdef bint found
        self.reset()
        if self.query.instances:
            return Code.FITS if self.keep(row) else Code.MIG_PLACEMENT
        if not self.could_hold_all(0):
            return Code.MIG_PLACEMENT
        if choose:
            self.search.link(row, self.query.by_links)
            if self.choose_greedily():
                return Code.FITS
            self.reset()
        self.steps_left = allowance
        found = self.explore(0)
        # The first pass over the instances is no search, so it is not counted.
        self.search.steps_left_in_all -= max(self.search.allowance() - self.steps_left, 0)
        if found:
            return Code.FITS
        return Code.MIG_PLACEMENT if self.steps_left > 0 else Code.SEARCH_LIMIT

    cdef tuple chosen(self, int32_t row):
        """As `Search.chosen`. An instance also has the name of its placement."""
        if self.on_shares:
            return self.search.chosen(row)
        cdef list card_ids = (<Entry>self.table.entries[row]).card_ids
        cdef list own = [[] for _ in self.query.asks]
        cdef Geometry geometry
        cdef Placement placement
        cdef Instance each
        for each in self.instances[:self.wanted]:
            geometry = self.geometries[self.search.now[each.card].kind]
            placement = geometry.placements[each.placement]
            own[each.ask].append((
                card_ids[self.search.origin[each.card]],
                placement.memory,
                placement.cores,
                geometry.names[each.placement],
            ))
        others = iter(() if self.rest is None else self.rest.chosen(row))
        return tuple([tuple(sorted(shares)) if shares else next(others) for shares in own])

    cdef void reset(self) noexcept:
        cdef int32_t at
        memcpy(self.search.now, self.search.start, self.search.count * sizeof(Card))
        self.memory = self.cores = 0
        for at in range(self.search.count):
            self.users[at] = -1

    cdef uint64_t open_to(self, int32_t nth, int32_t at) noexcept:
        """The placements that an instance may have on one card, once those before it are placed."""
        cdef const Instance* instance = &self.instances[nth]
        cdef const Ask* ask = &self.search.asks[instance.ask]
        cdef const Card* now = self.search.now
        if ask.alone and (now[at].busy or (ask.lasting and self.users[at] not in (-1, instance.ask))):
            return 0
        if self.query.same_numa and ask.count > 1:
            if now[at].numa < 0:
                return 0
            if nth != instance.first and now[at].numa != now[self.instances[instance.first].card].numa:
                return 0
        return free_options(self, &now[at], instance.ask)

    cdef bint affords(self, const Placement* placement) noexcept:
        if self.memory + placement.memory > self.memory_limit:
            return False
        return self.cores + placement.cores <= self.cores_limit

    cdef void take(self, int32_t nth, int32_t at, int32_t placement) noexcept:
        cdef const Placement* taken = placement_of(self, &self.search.now[at], placement)
        take_instance(&self.search.now[at], taken)
        self.memory += taken.memory
        self.cores += taken.cores
        self.instances[nth].card, self.instances[nth].placement = at, placement
        if self.search.asks[self.instances[nth].ask].lasting:
            self.users[at] = self.instances[nth].ask

    cdef bint keep(self, int32_t row) except -1:
        """Take exactly the instances that the pod was promised."""
        cdef list card_ids = (<Entry>self.table.entries[row]).card_ids
        cdef dict places = {card_ids[self.search.origin[at]]: at for at in range(self.search.count)}
        cdef Geometry geometry
        cdef int32_t nth, placement
        for nth in range(self.wanted):
            promised = self.query.instances[self.instances[nth].ask]
            if len(promised) != self.search.asks[self.instances[nth].ask].count:
                return False
            card_id, name = promised[nth - self.instances[nth].first]
            if card_id not in places:
                return False
            geometry = self.geometries[self.search.now[<int32_t>places[card_id]].kind]
            if name not in geometry.names:
                return False
            placement = geometry.names.index(name)
            if not self.open_to(nth, places[card_id]) >> placement & 1:
                return False
            if not self.affords(&geometry.placements[placement]):
                return False
            self.take(nth, places[card_id], placement)
        return True

    cdef bint could_hold_all(self, int32_t nth) noexcept:
        """A cheap bound: the least that the instances from one on could take, against all that they could."""
        cdef int64_t slices = 0, memory = self.memory, cores = self.cores
        cdef int32_t at, index, least_slices, least_memory, least_cores
        cdef int64_t* usable = self.search.keys
        cdef const Placement* placement
        cdef uint64_t options
        memset(usable, 0, self.search.count * sizeof(int64_t))
        while nth < self.wanted:
            index, least_slices, least_memory, least_cores = self.instances[nth].ask, 9, INT32_MAX, INT32_MAX
            for at in range(self.search.count):
                options = free_options(self, &self.search.now[at], index)
                while options:
                    placement = placement_of(self, &self.search.now[at], lowest_bit(options))
                    usable[at] |= placement.slices
                    least_slices = min(least_slices, count_bits(placement.slices))
                    least_memory = min(least_memory, placement.memory)
                    least_cores = min(least_cores, placement.cores)
                    options &= options - 1
            slices += <int64_t>least_slices * (self.instances[nth].twins + 1)
            memory += <int64_t>least_memory * (self.instances[nth].twins + 1)
            cores += <int64_t>least_cores * (self.instances[nth].twins + 1)
            nth += self.instances[nth].twins + 1
        for at in range(self.search.count):
            slices -= count_bits(usable[at])
        return slices <= 0 and memory <= self.memory_limit and cores <= self.cores_limit

    cdef int64_t rank(self, int32_t nth, int32_t at, int32_t* best) noexcept:
        """Find an instance's best placement on one card, and return its key, or INT64_MAX if it has none."""
        cdef const Card* card = &self.search.now[at]
        cdef const Ask* ask = &self.search.asks[self.instances[nth].ask]
        cdef const Placement* placement
        cdef uint64_t options = self.open_to(nth, at)
        cdef int64_t key, least = INT64_MAX
        while options:
            placement = placement_of(self, card, lowest_bit(options))
            key = instance_preference(self.query.card_policy, self.search.outlooks, card, ask, placement)
            if key < least and self.affords(placement):
                least, best[0] = key, lowest_bit(options)
            options &= options - 1
        return least

    cdef bint choose_greedily(self) noexcept:
        cdef int32_t nth = 0, at, placement = 0, best_card = 0, best_placement = 0
        cdef int64_t key, least
        # As in HAMi, even `spread` fills one card with a container's instances before it turns to the next.
        cdef bint together = self.query.card_policy != Policy.FRAGMENTATION and not self.query.by_links
        while nth < self.wanted:
            if self.query.by_links and nth == self.instances[nth].first and self.choose_by_links(nth):
                nth += self.search.asks[self.instances[nth].ask].count
                continue
            least = INT64_MAX
            for at in range(self.search.count):
                key = self.rank(nth, at, &placement)
                if together and key != INT64_MAX and nth != self.instances[nth].first:
                    key = INT64_MIN if at == self.instances[nth - 1].card else key
                if key < least:
                    least, best_card, best_placement = key, at, placement
            if least == INT64_MAX:
                return False
            self.take(nth, best_card, best_placement)
            nth += 1
        return self.memory <= self.memory_limit and self.cores <= self.cores_limit

    cdef bint choose_by_links(self, int32_t first) noexcept:
        """Give each instance of one container a card of its own, if there are enough."""
        cdef Search search = self.search
        cdef const Ask* ask = &search.asks[self.instances[first].ask]
        cdef int32_t at, nth, placement = 0
        if ask.count > search.count:
            return False
        for at in range(search.count):
            search.keys[at] = self.rank(first, at, &placement)
        if not search.pick_by_keys(search.now, search.picks, ask.count):
            return False
        # All are ranked before any is taken, as they were when they were picked.
        for nth in range(ask.count):
            self.rank(first, search.picks[nth], &self.instances[first + nth].placement)
        for nth in range(ask.count):
            self.take(first + nth, search.picks[nth], self.instances[first + nth].placement)
        return True

    cdef bint explore(self, int32_t nth) noexcept:
        """Try every way on from here, but for those that mirror one already tried."""
        if nth == self.wanted:
            return True
        cdef Card* now = self.search.now
        cdef bint follows = nth > 0 and self.instances[nth - 1].twins > 0
        cdef int32_t first = self.instances[nth - 1].card if follows else 0
        # A twin comes after the last in the order of cards, and then in that of placements.
        cdef uint64_t later = ~((2ULL << self.instances[nth - 1].placement) - 1) if follows else ~0ULL
        cdef int64_t room = 0, memory = self.memory, cores = self.cores
        cdef int32_t at, user
        cdef uint64_t options
        cdef Card before
        self.steps_left -= self.search.count
        if nth and not follows and not self.could_hold_all(nth):
            return False
        for at in range(first, self.search.count):
            options = self.open_to(nth, at) & (later if at == first else ~0ULL)
            room += min(count_bits(options), max(now[at].free_slots, 0))
        if room <= self.instances[nth].twins:
            return False
        for at in range(first, self.search.count):
            options = self.open_to(nth, at) & (later if at == first else ~0ULL)
            if not options or self.repeats(first + follows, at):
                continue
            before, user = now[at], self.users[at]
            while options and self.steps_left > 0:
                if self.affords(placement_of(self, &before, lowest_bit(options))):
                    self.take(nth, at, lowest_bit(options))
                    if self.explore(nth + 1):
                        return True
                    now[at], self.users[at], self.memory, self.cores = before, user, memory, cores
                options &= options - 1
        return False

    cdef bint repeats(self, int32_t first, int32_t at) noexcept:
        cdef const Card* now = self.search.now
        cdef int32_t other
        for other in range(first, at):
            if memcmp(&now[other], &now[at], sizeof(Card)) == 0:
                if not self.query.mutex or self.users[other] == self.users[at]:
                    return True
        return False
