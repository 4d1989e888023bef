"""The predicates that depend on a node's name, labels and taints, and not on what runs there."""

import re

cdef object WORD = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
cdef object DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
cdef object is_key = re.compile(f"({DNS_LABEL}(\\.{DNS_LABEL})*/)?{WORD}").fullmatch
cdef object is_value = re.compile(f"({WORD})?").fullmatch
cdef object is_integer = re.compile("[+-]?[0-9]{1,63}").fullmatch
cdef tuple CORDON = ("node.kubernetes.io/unschedulable", "", "NoSchedule")


cdef class Traits:
    """What rules can see of a node. A taint is (key, value, effect)."""

    def __cinit__(
        self,
        str name not None,
        dict labels not None,
        tuple taints not None,
        bint cordoned,
        bint leaving=False,
    ):
        self.name = name
        self.labels = labels
        self.taints = taints
        self.cordoned = cordoned
        self.leaving = leaving
        for _, _, effect in taints:
            self.discouraged |= effect == "PreferNoSchedule"


cdef class Rules:
    """A pod's demands on a node's traits. Equal rules have equal keys, and so share a mask."""

    def __cinit__(
        self,
        str node_name not None = "",
        tuple selector not None = (),
        tuple required=None,
        tuple tolerations not None = (),
        tuple preferred not None = (),
        tuple topology_keys not None = (),
        frozenset avoided not None = frozenset(),
    ):
        self.key = (node_name, selector, required, tolerations, preferred, topology_keys, avoided)
        self.avoided = avoided
        self.node_name = node_name
        self.selector = selector
        self.tolerations = tolerations
        self.topology_keys = topology_keys
        self.has_preferences = bool(preferred or topology_keys)
        # A malformed term matches nothing, and spoils no other.
        self.required = (
            None if required is None else [indexed(term) for term in required if well_formed(term)]
        )
        self.preferred = [indexed(term) for term in preferred if well_formed(term)]

    cdef int breaches(self, Traits node) except -1:
        cdef int found = JUDGED
        if node.leaving:
            found |= IS_LEAVING
        if node.cordoned and not self.tolerates(CORDON):
            found |= IS_CORDONED
        if self.node_name and self.node_name != node.name:
            found |= WRONG_NAME
        for taint in node.taints:
            if taint[2] == "NoSchedule" and not self.tolerates(taint):
                found |= UNTOLERATED
            elif taint[2] == "NoExecute" and not self.tolerates(taint):
                found |= UNTOLERATED | UNTOLERATED_EVICTION
        if self.avoided and not self.avoided.isdisjoint(node.labels.items()):
            found |= AVOIDED
        for key, value in self.selector:
            if node.labels.get(key) != value:
                return found | UNSELECTED
        if self.required is None:
            return found
        for term in self.required:
            if matches(term, node):
                return found
        return found | UNSELECTED

    cdef tuple appeal(self, Traits node):
        """Equal for two nodes unless the pod's soft preferences can tell them apart."""
        return (
            tuple([matches(term, node) for term in self.preferred]),
            tuple([node.labels.get(key) for key in self.topology_keys]),
            sum([taint[2] == "PreferNoSchedule" and not self.tolerates(taint) for taint in node.taints]),
        )

    cdef bint tolerates(self, tuple taint) except -1:
        taint_key, taint_value, taint_effect = taint
        for key, operator, value, effect in self.tolerations:
            if (key and key != taint_key) or (effect and effect != taint_effect):
                continue
            if operator == "Exists" or (operator in ("", "Equal") and value == taint_value):
                return True
        return False


cdef object as_int64(text):
    if text is None or not is_integer(text):
        return None
    number = int(text)
    return number if -0x8000000000000000 <= number <= 0x7FFFFFFFFFFFFFFF else None


cdef bint well_formed(tuple term) except -1:
    expressions, fields = term
    for key, operator, values in expressions:
        if len(key) > 317 or not is_key(key) or not all([is_value(value) for value in values]):
            return False
        if operator in ("In", "NotIn"):
            sound = len(values) > 0
        elif operator in ("Exists", "DoesNotExist"):
            sound = len(values) == 0
        else:
            sound = operator in ("Gt", "Lt") and len(values) == 1 and as_int64(values[0]) is not None
        if not sound:
            return False
    for key, operator, values in fields:
        if key != "metadata.name" or operator not in ("In", "NotIn") or len(values) != 1:
            return False
    return bool(expressions or fields)


cdef tuple indexed(tuple term):
    """A long list of values becomes a set, since it is searched once for each node."""
    expressions, fields = term
    return [
        (key, operator, frozenset(values) if len(values) > 4 else values)
        for key, operator, values in expressions
    ], fields


cdef bint matches(tuple term, Traits node) except -1:
    expressions, fields = term
    for _, operator, values in fields:
        if not holds(node.name, operator, values):
            return False
    for key, operator, values in expressions:
        if not holds(node.labels.get(key), operator, values):
            return False
    return True


cdef bint holds(value, str operator, values) except -1:
    if operator == "In":
        return value in values
    if operator == "NotIn":
        return value not in values
    if operator == "Exists":
        return value is not None
    if operator == "DoesNotExist":
        return value is None
    number = as_int64(value)
    if number is None:
        return False
    return number > int(values[0]) if operator == "Gt" else number < int(values[0])
