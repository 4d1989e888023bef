"""The columns: one row per node, one array per resource, and every card in one array beside them."""

from cpython.mem cimport PyMem_Free
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t
from libc.string cimport memcpy

from _fastfit.card cimport MPS, Card, is_idle
from _fastfit.forecast cimport Forecast, Outlook
from _fastfit.geometry cimport Geometry
from _fastfit.links cimport Links
from _fastfit.memory cimport grown, zeroed
from _fastfit.names cimport NameIndex
from _fastfit.rules cimport Rules, Traits

cdef enum:
    MASKS_KEPT = 256
    UNUSED_KINDS_KEPT = 32


cdef class Column:
    def __dealloc__(self):
        PyMem_Free(self.allocatable)
        PyMem_Free(self.free)

    cdef int grow(self, Py_ssize_t capacity) except -1:
        cdef Py_ssize_t row
        self.allocatable = <int64_t*>grown(self.allocatable, self.capacity * 8, capacity * 8)
        self.free = <int64_t*>grown(self.free, self.capacity * 8, capacity * 8)
        for row in range(self.capacity, capacity):
            self.allocatable[row] = UNADVERTISED
        self.capacity = capacity
        return 0


cdef class Mask:
    """What one set of rules makes of each row, filled in as rows are asked about."""

    def __cinit__(self, Py_ssize_t capacity):
        self.breaches = <uint8_t*>zeroed(capacity)
        self.groups = <int32_t*>zeroed(capacity * sizeof(int32_t))
        self.group_ids = {}

    def __dealloc__(self):
        PyMem_Free(self.breaches)
        PyMem_Free(self.groups)


cdef class Entry:
    """The part of a row that is made of Python objects. Setting the node again makes a new one."""


cdef class Load:
    """What is left of one node under some set of charges, ready to be copied into its row."""

    def __dealloc__(self):
        PyMem_Free(self.free)
        PyMem_Free(self.cards)


cdef class Table:
    def __cinit__(self):
        self.entries = []
        self.row_of = {}
        self.spare_rows = []
        self.columns = {}
        self.roomiest = Roomiest.__new__(Roomiest)
        self.vendors = {}
        self.models = {}
        self.kinds = {}
        self.supply = []
        self.geometries = []
        self.shapes = []
        self.masks = {}
        self.takings = {}

    def __dealloc__(self):
        PyMem_Free(self.rows)
        PyMem_Free(self.cards)

    @property
    def index(self):
        if self.name_index is None:
            self.name_index = NameIndex(self.row_of)
        return self.name_index

    def name_at(self, Py_ssize_t row):
        if not 0 <= row < self.size or self.entries[row] is None:
            raise IndexError(row)
        return (<Entry>self.entries[row]).traits.name

    def set_node(
        self, Traits traits not None, dict allocatable not None, cards, bint unreadable, bint unified,
        links=(),
    ):
        """Add or replace a node. It is empty until it is given a load."""
        if links and len(links) != len(cards):
            raise ValueError("the links do not match the cards")
        cdef Links scores = Links(links) if links else None
        cdef int32_t at = self.claim_row(traits.name)
        cdef Row* row = &self.rows[at]
        cdef Entry entry = Entry.__new__(Entry)
        cdef Column column
        cdef Card* card
        entry.traits, entry.row, entry.allocatable = traits, at, allocatable
        entry.columns, entry.card_ids, entry.links = [], [], scores
        self.entries[at] = entry
        self.discouraged += traits.discouraged
        for resource, amount in allocatable.items():
            column = self.columns.get(resource)
            if column is None:
                column = self.columns[resource] = Column.__new__(Column)
                column.grow(self.capacity)
            column.allocatable[at] = amount
            column.nodes += 1
            entry.columns.append(column)
        self.make_room_for_cards(row, len(cards))
        row.kind = 0
        row.unreadable, row.unified, row.uniform = unreadable, unified, len(cards) > 0
        largest, row.replicated, row.partitioned, row.linked = -1, False, False, scores is not None
        card = self.cards + row.first_card
        for card_id, vendor, model, memory, cores, slots, numa, state, whole, placements in cards:
            card.vendor = self.vendors.setdefault(vendor, len(self.vendors))
            card.model = self.models.setdefault(model, len(self.models))
            card.memory, card.cores, card.slots, card.numa = memory, cores, slots, numa
            card.state, card.whole = state, whole
            row.replicated |= card.whole >= MPS
            card.partitioned = len(placements) > 0
            if card.partitioned:
                row.partitioned, self.mig_vendor = True, vendor
            kind = vendor, model, memory, slots, whole, placements
            card.kind = self.kinds.setdefault(kind, len(self.kinds))
            if card.kind == len(self.supply):
                self.supply.append(0)
                self.geometries.append(Geometry(placements) if placements else None)
                self.forecast = None
            self.supply[card.kind] += 1
            row.uniform &= not state and card.kind == self.cards[row.first_card].kind
            if memory > largest:
                row.kind, largest = card.kind, memory
            entry.card_ids.append(card_id)
            row.card_count += 1
            card += 1
        self.partitioned += row.partitioned
        self.linked += row.linked
        self.set_load(self.make_load(traits.name, {}, (), {}))
        self.forget_unused_kinds()

    def remove_node(self, str name):
        row = self.row_of.pop(name)
        self.clear_row(row)
        self.rows[<int32_t>row].locked = False
        self.spare_rows.append(row)
        self.name_index = None
        self.forget_unused_kinds()

    @property
    def remembered(self):
        """How many kinds of card, models, vendors and resources it has a number or a column for."""
        return len(self.kinds), len(self.models), len(self.vendors), len(self.columns)

    def expect(self, list shapes not None):
        """Set the mix of pods to come, for the fragmentation policy. See table.pyi for a shape."""
        self.shapes, self.forecast = shapes, None

    def set_locked(self, str name, bint locked):
        """A locked node loses ties."""
        self.rows[<int32_t>self.row_of[name]].locked = locked

    def make_load(self, str name, dict used not None, tuple ports not None, dict card_use not None):
        """`card_use` maps a card's id to its used MiB, cores and slots, and what is `owned` of it."""
        cdef Entry entry = self.entries[self.row_of[name]]
        cdef Row* row = &self.rows[entry.row]
        cdef Load load = Load.__new__(Load)
        cdef Py_ssize_t at = 0
        cdef Card* card
        load.entry, load.ports, load.numbering = entry, ports, self.numbering
        load.free = <int64_t*>zeroed(len(entry.columns) * 8)
        for resource, amount in entry.allocatable.items():
            load.free[at] = max(amount - used.get(resource, 0), 0)
            at += 1
        load.cards = <Card*>zeroed(row.card_count * sizeof(Card))
        for at in range(row.card_count):
            card = &load.cards[at]
            card[0] = self.cards[row.first_card + at]
            memory, cores, slots, owned = card_use.get(entry.card_ids[at], (0, 0, 0, False))
            card.free_memory = card.memory - <int32_t>min(memory, INT32_MAX)
            card.free_cores = card.cores - <int32_t>min(cores, INT32_MAX)
            card.free_slots = card.slots - <int32_t>min(slots, INT32_MAX)
            card.owned, card.busy = owned, card.free_slots < card.slots
            card.saturated = card.cores > 0 and card.free_cores <= 0 and not card.partitioned
            if card.partitioned and card.free_slots > 0:
                load.free_placements |= (<Geometry>self.geometries[card.kind]).free[card.owned]
        summarize(load, row.card_count)
        return load

    def set_load(self, Load load not None):
        self.lay_over([load])

    cdef list lay_over(self, list overlay):
        """Write loads into their rows, and return the ones that they cover."""
        cdef Load load
        cdef list covered = []
        for load in overlay:
            if load is None or load.entry.row >= self.size or self.entries[load.entry.row] is not load.entry:
                raise ValueError("a load was made for a node that has changed since")
            if load.numbering != self.numbering:
                self.renumber(load)
        for load in overlay:
            covered.append(load.entry.load)
            self.write(load)
        return covered

    cdef void renumber(self, Load load) noexcept:
        """An overlay may have kept the load since before the kinds were numbered anew."""
        cdef const Row* row = &self.rows[load.entry.row]
        cdef const Card* now = self.cards + row.first_card
        cdef Py_ssize_t at
        for at in range(row.card_count):
            load.cards[at].kind = now[at].kind
            load.cards[at].vendor = now[at].vendor
            load.cards[at].model = now[at].model
        load.numbering = self.numbering

    cdef void restore(self, list covered) noexcept:
        for load in reversed(covered):
            self.write(<Load>load)

    cdef void write(self, Load load) noexcept:
        cdef Entry entry = load.entry
        cdef Row* row = &self.rows[entry.row]
        cdef Py_ssize_t at
        for at in range(len(entry.columns)):
            (<Column>entry.columns[at]).free[entry.row] = load.free[at]
        if row.card_count:
            memcpy(self.cards + row.first_card, load.cards, row.card_count * sizeof(Card))
            row.roomiest = load.cards[load.roomiest]
        self.roomiest.write(entry.row, &row.roomiest, row.uniform and not (row.unreadable or row.unified))
        row.fullness, row.free_gpu, row.idle_cards = load.fullness, load.free_gpu, load.idle_cards
        row.free_placements, row.appraisal = load.free_placements, 0
        entry.load = load

    cdef const Outlook* outlooks(self) except NULL:
        cdef Py_ssize_t row
        if self.forecast is None:
            self.forecast = Forecast(list(self.kinds), self.supply, self.geometries, self.shapes)
            for row in range(self.size):
                self.rows[row].appraisal = 0
        return self.forecast.outlooks

    cdef Mask mask(self, Rules rules):
        # The dict is kept in order of use, so its first key is the one to drop.
        cdef Mask mask = self.masks.pop(rules.key, None)
        if mask is None or len(mask.group_ids) > 2 * self.capacity:
            mask = Mask(self.capacity)
        if len(self.masks) >= MASKS_KEPT:
            del self.masks[next(iter(self.masks))]
        self.masks[rules.key] = mask
        return mask

    cdef int32_t claim_row(self, str name) except -1:
        cdef Py_ssize_t capacity = max(2 * self.capacity, 16)
        if name in self.row_of:
            self.clear_row(self.row_of[name])
            return self.row_of[name]
        if not self.spare_rows:
            if self.size == self.capacity:
                self.rows = <Row*>grown(self.rows, self.capacity * sizeof(Row), capacity * sizeof(Row))
                for column in self.columns.values():
                    (<Column>column).grow(capacity)
                self.roomiest.grow(self.capacity, capacity)
                self.masks.clear()
                self.takings.clear()
                self.capacity = capacity
            self.spare_rows.append(self.size)
            self.entries.append(None)
            self.size += 1
        self.name_index = None
        return self.row_of.setdefault(name, self.spare_rows.pop())

    cdef int clear_row(self, int32_t row) except -1:
        cdef Entry entry = self.entries[row]
        cdef Column column
        cdef Mask mask
        cdef int32_t at
        for resource, column in zip(entry.allocatable, entry.columns):
            column.allocatable[row], column.free[row] = UNADVERTISED, 0
            column.nodes -= 1
            if not column.nodes:
                del self.columns[resource]
        for mask in self.masks.values():
            mask.breaches[row] = mask.groups[row] = 0
        self.discouraged -= entry.traits.discouraged
        self.partitioned -= self.rows[row].partitioned
        self.linked -= self.rows[row].linked
        for at in range(self.rows[row].card_count):
            self.supply[self.cards[self.rows[row].first_card + at].kind] -= 1
        self.rows[row].card_count = 0
        self.entries[row] = None
        # Breaks the cycle between an entry and its load.
        entry.load = None
        return 0

    cdef int forget_unused_kinds(self) except -1:
        """Number the kinds, models and vendors anew, once most kinds are those of cards that have gone."""
        cdef Py_ssize_t unused = self.supply.count(0)
        cdef Entry entry
        cdef Row* row
        cdef Card* card
        if unused < max(UNUSED_KINDS_KEPT, len(self.supply) - unused):
            return 0
        cdef list old = list(self.kinds)
        self.kinds = {kind: at for at, kind in enumerate([k for k, n in zip(old, self.supply) if n])}
        self.geometries = [geometry for geometry, cards in zip(self.geometries, self.supply) if cards]
        self.supply = [cards for cards in self.supply if cards]
        self.vendors, self.models, self.forecast = {}, {}, None
        self.takings.clear()
        self.numbering += 1
        for entry in self.entries:
            if entry is None or not self.rows[entry.row].card_count:
                continue
            row = &self.rows[entry.row]
            row.kind = self.kinds[old[row.kind]]
            for card in entry.load.cards[:row.card_count]:
                kind = old[card.kind]
                card.kind = self.kinds[kind]
                card.vendor = self.vendors.setdefault(kind[0], len(self.vendors))
                card.model = self.models.setdefault(kind[1], len(self.models))
            self.write(entry.load)
        return 0

    cdef int make_room_for_cards(self, Row* row, int32_t count) except -1:
        cdef Py_ssize_t capacity = 2 * (self.cards_used + count)
        self.widest = max(self.widest, count)
        if count <= row.card_capacity:
            return 0
        if self.cards_used + count > self.cards_capacity:
            self.cards = <Card*>grown(self.cards, self.cards_capacity * sizeof(Card), capacity * sizeof(Card))
            self.cards_capacity = capacity
        row.first_card, row.card_capacity = self.cards_used, count
        self.cards_used += count
        return 0


cdef void summarize(Load load, int32_t count) noexcept:
    cdef int64_t memory = 0, cores = 0, slots = 0, free_memory = 0, free_cores = 0, free_slots = 0
    cdef const Card* card
    cdef int32_t at, most_free = -INT32_MAX
    for at in range(count):
        card = &load.cards[at]
        if card.state:
            continue
        if card.free_slots > 0 and card.free_memory >= most_free:
            load.roomiest, most_free = at, card.free_memory
        load.idle_cards += is_idle(card)
        memory += card.memory
        cores += card.cores
        slots += card.slots
        free_memory += max(card.free_memory, 0)
        free_cores += max(card.free_cores, 0)
        free_slots += max(card.free_slots, 0)
        if card.whole:
            load.free_gpu += share(max(card.free_slots, 0), card.slots)
        elif card.free_slots > 0 and not card.saturated:
            load.free_gpu += share(max(card.free_memory, 0), card.memory)
    load.fullness = (
        share(memory - free_memory, memory)
        + share(cores - free_cores, cores)
        + share(slots - free_slots, slots)
    )
