// Checks each access for bounds, alignment and races. Two accesses race if one writes, neither
// happens before the other, and they are not both strong: atomic, volatile or relaxed. The values
// do not matter, or a test's data could hide a race.
#include <stdlib.h>

#include "grid.h"

static const char *const VERBS[] = {"reads", "writes", "updates"};

static bool holds(const Region *region, uint64_t address, uint64_t size) {
    return region->start <= address && address < region->stop && size <= region->stop - address;
}

static Region *region_at(uint64_t address) {
    Region *first = grid.regions;
    for (uint64_t count = grid.region_count; count > 1; count -= count / 2)
        first += first[count / 2].start <= address ? count / 2 : 0;
    return first;
}

void forget_uses(Region *region) {
    free(region->cells);
    region->cells = NULL;
}

// Cells are as wide as the narrowest access so far.
static void narrow_cells(Region *region, int shift) {
    uint64_t count = ((region->stop - 1) >> shift) - (region->start >> shift) + 1;
    Cell *cells = calloc(count, sizeof *cells);
    for (uint64_t at = 0; region->cells && at < count; at++) {
        uint64_t address = ((region->start >> shift) + at) << shift;
        cells[at] = region->cells[(address >> region->shift) - (region->start >> region->shift)];
    }
    forget_uses(region);
    region->cells = cells, region->shift = shift;
}

static void widen(Span *span, uint64_t address, uint64_t size) {
    if (!span->high || address < span->low) span->low = address;
    if (address + size > span->high) span->high = address + size;
}

static void require_past(const Thread *thread, Use own, enum Access access, Use other,
                         const char *did) {
    if (other.time && !(own.is_strong && other.is_strong) && !is_past(thread, other))
        fail(thread, "is in a race: it %s what block %d, thread %d %s", VERBS[access],
             other.thread >> THREAD_BITS, other.thread % MOST_THREADS, did);
}

// Reads need no order among themselves, nor do strong writes. A cell keeps two of each: the last,
// and the farthest thread's, which is least likely to be ordered.
static void keep_two(const Thread *thread, Use own, Use *kept) {
    bool is_farther = (kept[0].thread ^ own.thread) > (kept[1].thread ^ own.thread);
    if (!is_past(thread, kept[0]) && (is_farther || is_past(thread, kept[1]))) kept[1] = kept[0];
    kept[0] = own;
}

static void use_cell(Thread *thread, Cell *cell, int flags, enum Access access) {
    Use own = {thread->id, now, flags & STRONG};
    if (flags & NONCOHERENT && (cell->write.time || cell->strong_writes[0].time))
        fail(thread, "reads through the read-only cache what this launch wrote");
    require_past(thread, own, access, cell->write, "wrote");
    require_past(thread, own, access, cell->strong_writes[0], "wrote");
    require_past(thread, own, access, cell->strong_writes[1], "wrote");
    if (own.is_strong && access != WRITE) observe(thread, cell->released, flags);
    if (access == READ) {
        keep_two(thread, own, cell->reads);
        return;
    }
    require_past(thread, own, access, cell->reads[0], "read");
    require_past(thread, own, access, cell->reads[1], "read");
    if (own.is_strong) {
        keep_two(thread, own, cell->strong_writes);
        cell->released = publish(thread, access == UPDATE ? cell->released : 0, flags);
    } else {
        cell->write = own, cell->released = 0;
    }
}

// Where an instruction's bytes lie on the host.
void *checked(Thread *thread, const Instruction *it, uint64_t address, enum Access access) {
    uint64_t size = it->bits / 8 * it->count;
    int space = it->space;
    if (space == PARAMETER) return (void *)address;
    if (address & (size - 1)) fail(thread, "uses the misaligned address %#lx", address);
    if (space == GENERIC)
        space = address >= LOCAL_WINDOW ? LOCAL : address >= SHARED_WINDOW ? SHARED : GLOBAL;
    if (space == LOCAL) {
        if ((uint32_t)address + size > grid.local_bytes)
            fail(thread, "is out of bounds in local memory");
        return thread->local + (uint32_t)address;
    }
    if (space == SHARED) address = thread->block->shared.start + (uint32_t)address;
    Region *region = space == SHARED ? &thread->block->shared : region_at(address);
    if (!holds(region, address, size)) fail(thread, "is out of bounds at %#lx", address);

    widen(access == READ ? &region->read : &region->written, address, size);
    if (!region->cells || size < 1u << region->shift) narrow_cells(region, __builtin_ctz(size));
    idle_polls += space == GLOBAL && it->flags & STRONG;
    Cell *cell = region->cells + ((address >> region->shift) - (region->start >> region->shift));
    for (Cell *end = cell + (size >> region->shift); cell < end; cell++)
        use_cell(thread, cell, it->flags, access);
    return (void *)address;
}
