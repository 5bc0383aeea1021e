// Starts a grid's blocks in a random order, one to three at a time, and lets their threads take
// turns at random. A lane may be far ahead of its warp.
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "grid.h"

enum { MOST_RESIDENT = 3, MOST_IDLE_POLLS = 1 << 21 };

Grid grid;
uint64_t idle_polls;  // strong accesses to global memory since memory changed or a thread ended

static Block resident[MOST_RESIDENT];
static Thread *ready[MOST_RESIDENT * MOST_THREADS];
static uint32_t *unstarted, unstarted_count, ready_count;
static jmp_buf failure;
static char fault[300];

uint32_t draw(uint32_t below) {
    grid.seed = grid.seed * 6364136223846793005u + 1442695040888963407u;
    return (grid.seed >> 32) * below >> 32;
}

void fail(const Thread *thread, const char *format, ...) {
    int length =
        sprintf(fault, "at instruction %td, block %d, thread %d ", thread->next - 1 - grid.code,
                thread->id >> THREAD_BITS, thread->id % MOST_THREADS);
    va_list details;
    va_start(details, format);
    vsnprintf(fault + length, sizeof fault - length, format, details);
    va_end(details);
    longjmp(failure, 1);
}

void wake(Thread *thread) {
    thread->waits_at = NULL;
    ready[ready_count++] = thread;
}

static void start_block(Block *block) {
    uint32_t drawn = draw(unstarted_count), number = unstarted[drawn];
    unstarted[drawn] = unstarted[--unstarted_count];
    for (uint64_t word = 0; 4 * word < grid.shared_bytes; word++) block->memory[word] = grid.poison;
    forget_uses(&block->shared);
    block->shared = (Region){(uint64_t)block->memory, (uint64_t)block->memory + grid.shared_bytes};
    block->unfinished = grid.block_size, block->at_barrier = 0;
    memset(block->waiting_lanes, 0, sizeof block->waiting_lanes);
    for (uint32_t index = 0; index < grid.block_size; index++) {
        Thread *thread = &block->threads[index];
        uint64_t *registers = thread->registers, *given = registers + FIRST_PARAMETER;
        *thread = (Thread){.next = grid.code, .registers = registers, .block = block};
        thread->id = number << THREAD_BITS | index;
        thread->local = (char *)(registers + grid.register_count);
        registers[ALWAYS] = 1, registers[LANEID] = index % WARP;
        registers[TID] = index, registers[NTID] = grid.block_size;
        registers[CTAID] = number, registers[NCTAID] = grid.blocks;
        memcpy(given, grid.parameters, 8 * grid.parameter_count);
        memcpy(given + grid.parameter_count, grid.constants, 8 * grid.constant_count);
        wake(thread);
    }
}

void finish(Thread *thread) {
    idle_polls = 0;
    if (!--thread->block->unfinished && unstarted_count) start_block(thread->block);
}

// Barriers and exchanges have the operands: result, predicate, value, lane, clamp and mask.
static uint32_t operand(const Thread *thread, int at) {
    return thread->registers[thread->waits_at->operands[at]];
}

static uint32_t mask_of(const Thread *thread) { return operand(thread, 5); }

static void give(Thread *thread, int at, uint32_t value) {
    thread->registers[thread->waits_at->operands[at]] = value;
}

void meet_block(Thread *thread, const Instruction *it) {
    Block *block = thread->block;
    if (block->at_barrier && block->barrier != it)
        fail(thread, "is at another barrier than its block");
    thread->waits_at = block->barrier = it;
    if (++block->at_barrier < grid.block_size) return;
    block->at_barrier = 0;
    order_block(block);
    Thread *end = block->threads + grid.block_size;
    uint32_t votes = 0;
    for (Thread *each = block->threads; each < end; each++) votes += operand(each, 2) & 1;
    for (Thread *each = block->threads; each < end; each++) {
        give(each, 0,
             it->mode == ALL   ? votes == grid.block_size
             : it->mode == ANY ? votes > 0
                               : votes);
        wake(each);
    }
}

static void shuffle(Thread *thread, const uint32_t *values) {
    int lane = lane_of(thread), given = operand(thread, 3) % WARP, mode = thread->waits_at->mode;
    int segment = (operand(thread, 4) >> 8) % WARP, first = lane & segment;
    int bound = first | (operand(thread, 4) % WARP & ~segment);
    int source = mode == UP          ? lane - given
                 : mode == DOWN      ? lane + given
                 : mode == BUTTERFLY ? lane ^ given
                                     : first | (given & ~segment);
    bool is_in_range = mode == UP ? source >= bound : source <= bound;
    if (!is_in_range) source = lane;
    if (!(mask_of(thread) >> source & 1))
        fail(thread, "reads a lane outside the mask %#x", mask_of(thread));
    give(thread, 0, values[source]);
    give(thread, 1, is_in_range);
}

void meet_lanes(Thread *thread, const Instruction *it) {
    thread->waits_at = it;
    Thread *warp = thread - lane_of(thread);
    uint32_t *waiting = &thread->block->waiting_lanes[thread->id % MOST_THREADS / WARP];
    uint32_t mask = mask_of(thread), values[WARP], votes = 0;
    if (!(mask >> lane_of(thread) & 1)) fail(thread, "is outside its mask %#x", mask);
    *waiting |= 1u << lane_of(thread);
    if (mask & ~*waiting) return;
    for (uint32_t rest = mask; rest; rest &= rest - 1) {
        int lane = __builtin_ctz(rest);
        const Instruction *other = warp[lane].waits_at;
        if (other->operation != it->operation || other->mode != it->mode ||
            mask_of(&warp[lane]) != mask)
            return;
        values[lane] = operand(&warp[lane], 2);
        votes |= (values[lane] & 1) << lane;
    }
    *waiting &= ~mask;
    if (it->operation == OP_syncwarp) order_lanes(warp, mask);
    for (uint32_t rest = mask; rest; rest &= rest - 1) {
        Thread *each = &warp[__builtin_ctz(rest)];
        if (it->operation == OP_shfl)
            shuffle(each, values);
        else
            give(each, 0, it->mode == ALL ? votes == mask : it->mode == ANY ? votes != 0 : votes);
        wake(each);
    }
}

static void run_blocks(int together) {
    for (int slot = 0; slot < together; slot++) start_block(&resident[slot]);
    while (ready_count) {
        uint32_t drawn = draw(ready_count);
        Thread *thread = ready[drawn];
        ready[drawn] = ready[--ready_count];
        if (idle_polls > MOST_IDLE_POLLS)
            fail(thread, "is in a deadlock: no running block ends its wait");
        resume(thread);
    }
    for (Block *block = resident; block < resident + together; block++)
        for (Thread *it = block->threads; it < block->threads + grid.block_size; it++)
            if (it->waits_at) fail(it, "is in a deadlock");
}

static void share_out_registers(int together) {
    static uint64_t *memory, capacity;
    uint64_t each = grid.register_count + (grid.local_bytes + 7) / 8;
    if (capacity < together * grid.block_size * each) {
        free(memory);
        memory = calloc(capacity = together * grid.block_size * each, sizeof *memory);
    }
    for (uint64_t at = 0; at < together * grid.block_size; at++)
        resident[at / grid.block_size].threads[at % grid.block_size].registers = memory + at * each;
}

// Returns what went wrong, or an empty string. The regions then tell what was read and written.
const char *run_grid(const Grid *given) {
    grid = *given;
    if (!grid.blocks || !grid.block_size || grid.block_size > MOST_THREADS ||
        grid.shared_bytes > SHARED_BYTES)
        return "no GPU launches that";
    if (grid.blocks >> (32 - THREAD_BITS)) return "the simulator cannot number that many blocks";
    *fault = idle_polls = ready_count = 0;
    unstarted = realloc(unstarted, grid.blocks * sizeof *unstarted);
    for (unstarted_count = 0; unstarted_count < grid.blocks; unstarted_count++)
        unstarted[unstarted_count] = unstarted_count;
    int together = 1 + draw(grid.blocks < MOST_RESIDENT ? grid.blocks : MOST_RESIDENT);
    share_out_registers(together);
    start_ordering();
    if (!setjmp(failure)) run_blocks(together);
    for (uint64_t at = 0; at < grid.region_count; at++) forget_uses(&grid.regions[at]);
    return fault;
}
