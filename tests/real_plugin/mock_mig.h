/* The MIG calls of the mock, for an A100 of 40 GB. Like the driver, it refuses instances that overlap.
 * One struct stands for a GPU instance, its only compute instance, and their MIG device. */

enum { SLICES = 8, PROFILES = 5, INSUFFICIENT_RESOURCES = 23 };

struct placement { unsigned start, size; };
struct profile {
    unsigned id, p2p, slices, instances, multiprocessors, engines[5];
    unsigned long long mib;
};
struct instance_info { struct card *card; unsigned id, profile; struct placement placement; };
struct compute_profile { unsigned id, slices, instances, multiprocessors, engines[5]; };
struct compute_info { struct card *card, *instance; unsigned id, profile; struct placement placement; };

/* In the order of NVML's numbers for them. */
static const struct profile profiles[PROFILES] = {
    {0, 0, 1, 7, 14, {0}, 4864},  {1, 0, 2, 3, 28, {0}, 9856},  {2, 0, 3, 2, 42, {0}, 19968},
    {3, 0, 4, 1, 56, {0}, 19968}, {4, 0, 7, 1, 98, {0}, 40192},
};
static const unsigned sizes[PROFILES] = {1, 2, 4, 4, 8};

/* By their first slice. One of size 0 does not exist. */
static struct card instances[CARDS][SLICES];

int nvmlDeviceGetMigMode(struct card *card, unsigned *current, unsigned *pending) {
    *current = *pending = 1;
    return SUCCESS;
}

int nvmlDeviceGetGpuInstanceProfileInfo(struct card *card, unsigned profile, struct profile *info) {
    if (profile >= PROFILES) return NOT_SUPPORTED;
    *info = profiles[profile];
    return SUCCESS;
}

int nvmlDeviceGetGpuInstancePossiblePlacements_v2(
    struct card *card, unsigned profile, struct placement *placements, unsigned *count
) {
    *count = profiles[profile].instances;
    for (unsigned at = 0; placements && at < *count; at++)
        placements[at] = (struct placement){at * sizes[profile], sizes[profile]};
    return SUCCESS;
}

int nvmlDeviceCreateGpuInstanceWithPlacement(
    struct card *card, unsigned profile, const struct placement *wanted, struct card **made
) {
    if (wanted->size != sizes[profile] || wanted->start + wanted->size > SLICES) return INVALID_ARGUMENT;
    for (unsigned start = 0; start < SLICES; start++) {
        unsigned size = instances[card->index][start].size;
        if (size && start < wanted->start + wanted->size && wanted->start < start + size)
            return INSUFFICIENT_RESOURCES;
    }
    *made = &instances[card->index][wanted->start];
    **made = (struct card){card->index, profile, wanted->start, wanted->size};
    return SUCCESS;
}

int nvmlDeviceGetGpuInstances(struct card *card, unsigned profile, struct card **found, unsigned *count) {
    *count = 0;
    for (struct card *each = instances[card->index]; each < instances[card->index] + SLICES; each++)
        if (each->size && each->profile == profile) found[(*count)++] = each;
    return SUCCESS;
}

int nvmlDeviceGetGpuInstanceById(struct card *card, unsigned id, struct card **found) {
    if (id >= SLICES || !instances[card->index][id].size) return NOT_FOUND;
    *found = &instances[card->index][id];
    return SUCCESS;
}

int nvmlGpuInstanceGetInfo(struct card *it, struct instance_info *info) {
    *info = (struct instance_info){&cards[it->index], it->start, it->profile, {it->start, it->size}};
    return SUCCESS;
}

int nvmlGpuInstanceDestroy(struct card *it) {
    it->size = 0;
    return SUCCESS;
}

int nvmlGpuInstanceGetComputeInstanceProfileInfo(
    struct card *it, unsigned profile, unsigned engines, struct compute_profile *info
) {
    if (profile != it->profile) return NOT_SUPPORTED;
    *info = (struct compute_profile){profile, profiles[profile].slices, 1, profiles[profile].multiprocessors};
    return SUCCESS;
}

int nvmlGpuInstanceCreateComputeInstance(struct card *it, unsigned profile, struct card **made) {
    *made = it;
    return SUCCESS;
}

int nvmlGpuInstanceGetComputeInstanceById(struct card *it, unsigned id, struct card **found) {
    *found = it;
    return SUCCESS;
}

int nvmlComputeInstanceGetInfo_v2(struct card *it, struct compute_info *info) {
    *info = (struct compute_info){&cards[it->index], it, 0, it->profile, {0, profiles[it->profile].slices}};
    return SUCCESS;
}

int nvmlComputeInstanceDestroy(struct card *it) { return SUCCESS; }

int nvmlDeviceGetMaxMigDeviceCount(struct card *card, unsigned *count) {
    *count = SLICES;
    return SUCCESS;
}

int nvmlDeviceGetMigDeviceHandleByIndex(struct card *card, unsigned index, struct card **found) {
    return nvmlDeviceGetGpuInstanceById(card, index, found);
}

int nvmlDeviceGetGpuInstanceId(struct card *it, unsigned *id) {
    *id = it->start;
    return SUCCESS;
}
