"""What it costs to put a pod on each node that fits it. Lower is better."""

from libc.stdint cimport int32_t, int64_t

from _fastfit.codes cimport Policy
from _fastfit.query cimport Query
from _fastfit.table cimport SCALE, Column, Entry, Mask, Row, Table, share
from _fastfit.verdicts cimport Verdicts

cdef enum:
    # Stranding less than a tenth of a card counts as harmless.
    HARMLESS = SCALE // 10


cdef int score(Table table, Query query, Mask mask, Verdicts verdicts) except -1:
    cdef Column cpu = table.columns.get("cpu"), memory = table.columns.get("memory")
    cdef bint grouped = query.rules.has_preferences or table.discouraged > 0
    cdef bint wants_cards = len(query.asks) > 0
    cdef const Row* node
    cdef Py_ssize_t at
    cdef int32_t row, group = 0
    cdef int64_t cost
    verdicts.prepare_costs()
    for at in range(verdicts.offer.count):
        if verdicts.codes[at]:
            continue
        row = verdicts.offer.spans[at].row
        node = &table.rows[row]
        if wants_cards:
            cost = node.fullness if query.node_policy == Policy.SPREAD else -node.fullness
            cost = 2 * cost + node.locked
        else:
            cost = (
                stranded(node, row, cpu, query.host_cpu, memory, query.host_memory)
                - stranded(node, row, cpu, 0, memory, 0)
            ) // HARMLESS
        if grouped:
            group = group_of(table, query, mask, row)
        verdicts.record(at, cost, group)
    return 0


cdef inline int64_t stranded(
    const Row* node, int32_t row, Column cpu, int64_t more_cpu, Column memory, int64_t more_memory
) noexcept:
    """The free GPU that lacks its even share of the node's CPU or memory."""
    if not node.free_gpu:
        return 0
    cdef int64_t host = min(share_left(cpu, row, more_cpu), share_left(memory, row, more_memory))
    return max(node.free_gpu - host * node.card_count, 0)


cdef inline int64_t share_left(Column column, int32_t row, int64_t more) noexcept:
    if column is None or column.allocatable[row] <= 0:
        return SCALE
    return share(max(max(column.free[row], 0) - more, 0), column.allocatable[row])


cdef int32_t group_of(Table table, Query query, Mask mask, int32_t row) except -1:
    if not mask.groups[row]:
        appeal = query.rules.appeal((<Entry>table.entries[row]).traits)
        mask.groups[row] = mask.group_ids.setdefault(appeal, len(mask.group_ids) + 1)
    return mask.groups[row]
