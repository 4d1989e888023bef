/* As much of NVIDIA's management library as HAMi's device plugin calls, for cards that do not exist.
 * The build defines CARDS, CARD_MIB, and UUID_FORMAT, which takes a card's index. With MIG, the cards are
 * in MIG mode. */

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, TIMEOUT = 10 };
enum { XID_EVENTS = 8 };

/* Only a MIG instance has a profile, a start and a size. */
struct card { unsigned index, profile, start, size; };
struct memory { unsigned long long total, free, used; };
struct pci { char short_id[16]; unsigned domain, bus, device, product, subsystem; char id[32]; };

static struct card cards[CARDS];

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int code) { return code == SUCCESS ? "success" : "refused by the mock"; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = CARDS;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct card **card) {
    if (index >= CARDS) return INVALID_ARGUMENT;
    cards[index].index = index;
    *card = &cards[index];
    return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, struct card **card) {
    unsigned index;
    if (sscanf(uuid, UUID_FORMAT, &index) != 1) return NOT_FOUND;
    return nvmlDeviceGetHandleByIndex_v2(index, card);
}

int nvmlDeviceGetUUID(struct card *card, char *uuid, unsigned size) {
    if (card->size)
        snprintf(uuid, size, "MIG-%u-%u-%u", card->index, card->start, card->size);
    else
        snprintf(uuid, size, UUID_FORMAT, card->index);
    return SUCCESS;
}

int nvmlDeviceGetName(struct card *card, char *name, unsigned size) {
    snprintf(name, size, MIG ? "NVIDIA A100-SXM4-40GB" : "NVIDIA A10");
    return SUCCESS;
}

int nvmlDeviceGetIndex(struct card *card, unsigned *index) {
    *index = card->index;
    return SUCCESS;
}

int nvmlDeviceGetMinorNumber(struct card *card, unsigned *minor) { return nvmlDeviceGetIndex(card, minor); }

int nvmlDeviceGetMemoryInfo(struct card *card, struct memory *memory) {
    memory->total = memory->free = (unsigned long long)CARD_MIB << 20;
    memory->used = 0;
    return SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(struct card *card, struct pci *pci) {
    memset(pci, 0, sizeof *pci);
    pci->bus = card->index + 1;
    snprintf(pci->id, sizeof pci->id, "00000000:%02X:00.0", pci->bus);
    return SUCCESS;
}

#if MIG
#include "mock_mig.h"
#else
int nvmlDeviceGetMigMode(struct card *card, unsigned *current, unsigned *pending) { return NOT_SUPPORTED; }
#endif

int nvmlDeviceGetCudaComputeCapability(struct card *card, int *major, int *minor) {
    *major = 8;
    *minor = 6;
    return SUCCESS;
}

/* The cards stay healthy: no event ever comes. */

int nvmlEventSetCreate(void **set) {
    *set = cards;
    return SUCCESS;
}

int nvmlEventSetFree(void *set) { return SUCCESS; }

int nvmlDeviceGetSupportedEventTypes(struct card *card, unsigned long long *types) {
    *types = XID_EVENTS;
    return SUCCESS;
}

int nvmlDeviceRegisterEvents(struct card *card, unsigned long long types, void *set) { return SUCCESS; }

int nvmlEventSetWait_v2(void *set, void *event, unsigned milliseconds) {
    usleep(milliseconds * 1000);
    return TIMEOUT;
}
