// Runs the threads of a block as fibers, in a random order, and checks each access to memory.
// A lane may be far ahead of its warp, so a missing barrier shows. Memory ordering is not modelled.
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

enum { WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 1 << 16, SHARED_BYTES = 48 << 10 };
enum Wait { NOTHING, BLOCK_BARRIER, WARP_BARRIER, SHUFFLE, BALLOT };
typedef struct { uintptr_t start, stop; } Range;

static struct Thread {
    jmp_buf resume;
    char *stack;
    enum Wait waits_for;
    uint32_t mask, value, source, result;
} threads[MOST_THREADS];

_Alignas(16) uint32_t shared_memory[SHARED_BYTES / 4];
static jmp_buf scheduler;
static char fault[200];
static int ready[MOST_THREADS], ready_count, unfinished, at_barrier;
static int current, block_size, block, blocks, range_count;
static void (*kernel)(void **), **parameters;
static Range *ranges, shared_range;
static uint64_t seed;

static uint32_t draw(uint32_t below) {
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (seed >> 33) % below;
}

static void suspend(void) {
    if (!_setjmp(threads[current].resume)) _longjmp(scheduler, 1);
}

static void fail(const char *what, uintptr_t detail) {
    snprintf(fault, sizeof fault, "block %d, thread %d %s %#lx", block, current, what, detail);
    _longjmp(scheduler, 1);
}

static void wake(int thread) {
    threads[thread].waits_for = NOTHING;
    ready[ready_count++] = thread;
}

static int holds(Range range, uintptr_t address, int size) {
    return range.start <= address && address + size <= range.stop;
}

static int is_allocated(uintptr_t address, int size) {
    int low = 0, high = range_count;
    while (low < high) {
        int middle = (low + high) / 2;
        if (ranges[middle].start <= address) low = middle + 1; else high = middle;
    }
    return low && holds(ranges[low - 1], address, size);
}

void gpu_access(uintptr_t address, int alignment) {
    uintptr_t stack = (uintptr_t)threads[current].stack;
    if (holds((Range){stack, stack + STACK_BYTES}, address, alignment)) return;
    if (address % alignment) fail("uses the misaligned address", address);
    if (!holds(shared_range, address, alignment) && !is_allocated(address, alignment))
        fail("is out of bounds at", address);
    if (!draw(8)) {
        wake(current);
        suspend();
    }
}

static uint32_t meet(enum Wait operation, uint32_t mask, uint32_t value, uint32_t source) {
    struct Thread *own = &threads[current], *warp = &threads[current / WARP * WARP];
    if (!(mask >> current % WARP & 1)) fail("is outside its mask", mask);
    if (!(mask >> source & 1)) fail("reads a lane outside the mask", mask);
    own->waits_for = operation, own->mask = mask, own->value = value, own->source = source;
    uint32_t came = 0, votes = 0;
    for (int lane = 0; lane < WARP; lane++)
        if (warp[lane].waits_for == operation && warp[lane].mask == mask) {
            came |= 1u << lane;
            votes |= (uint32_t)(warp[lane].value != 0) << lane;
        }
    for (int lane = 0; came == mask && lane < WARP; lane++)
        if (mask >> lane & 1) {
            warp[lane].result = operation == BALLOT ? votes : warp[warp[lane].source].value;
            wake(warp + lane - threads);
        }
    suspend();
    return own->result;
}

int gpu_tid_x(void) { return current; }
int gpu_ntid_x(void) { return block_size; }
int gpu_ctaid_x(void) { return block; }
int gpu_nctaid_x(void) { return blocks; }
int gpu_laneid(void) { return current % WARP; }
int gpu_tid_y(void) { return 0; }
int gpu_tid_z(void) { return 0; }
int gpu_ctaid_y(void) { return 0; }
int gpu_ctaid_z(void) { return 0; }
int gpu_nctaid_y(void) { return 1; }
int gpu_nctaid_z(void) { return 1; }
void gpu_threadfence(void) {}
void gpu_nanosleep(uint32_t pause) { fail("waits for a block that has not started, for", pause); }
int64_t gpu_ld(int64_t *address) { return gpu_access((uintptr_t)address, 8), *address; }
void gpu_syncwarp(uint32_t mask) { meet(WARP_BARRIER, mask, 0, gpu_laneid()); }
uint32_t gpu_ballot(uint32_t mask, uint32_t vote) { return meet(BALLOT, mask, vote, gpu_laneid()); }
uint32_t gpu_shuffle(uint32_t mask, uint32_t value, uint32_t lane) {
    return meet(SHUFFLE, mask, value, lane % WARP);
}

void gpu_syncthreads(void) {
    threads[current].waits_for = BLOCK_BARRIER;
    if (++at_barrier == block_size)
        for (; at_barrier; at_barrier--) wake(at_barrier - 1);
    suspend();
}

// A fiber serves one block after another. Jumps are far cheaper than swapcontext's system call.
static void serve(void) {
    for (;;) {
        suspend();
        kernel(parameters);
        unfinished--;
    }
}

static void start_fiber(int thread) {
    static ucontext_t context;
    getcontext(&context);
    threads[thread].stack = malloc(STACK_BYTES);
    context.uc_stack = (stack_t){.ss_sp = threads[thread].stack, .ss_size = STACK_BYTES};
    makecontext(&context, serve, 0);
    current = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

static void run_block(uint32_t poison) {
    for (int word = 0; word < (shared_range.stop - shared_range.start + 3) / 4; word++)
        shared_memory[word] = poison;
    ready_count = at_barrier = 0, unfinished = block_size;
    for (int thread = 0; thread < block_size; thread++) {
        if (!threads[thread].stack) start_fiber(thread);
        wake(thread);
    }
    _setjmp(scheduler);
    if (ready_count && !*fault) {
        int drawn = draw(ready_count);
        current = ready[drawn], ready[drawn] = ready[--ready_count];
        _longjmp(threads[current].resume, 1);
    }
    if (unfinished && !*fault) snprintf(fault, sizeof fault, "block %d is in a deadlock", block);
}

// Returns what went wrong, or an empty string. `allocations` are sorted.
const char *run_grid(void *entry, void **given, int grid, int size, int shared_bytes,
                     Range *allocations, int count, uint64_t order, uint32_t poison) {
    if (grid < 1 || size > MOST_THREADS || shared_bytes > SHARED_BYTES) return "no GPU launches that";
    kernel = entry, parameters = given, blocks = grid, block_size = size, seed = order, *fault = 0;
    ranges = allocations, range_count = count;
    shared_range = (Range){(uintptr_t)shared_memory, (uintptr_t)shared_memory + shared_bytes};
    int first = draw(blocks), step = draw(2) ? 1 : blocks - 1;
    for (int64_t turn = 0; turn < blocks && !*fault; turn++) {
        block = (first + turn * step) % blocks;
        run_block(poison);
    }
    for (int thread = 0; *fault && thread < MOST_THREADS; thread++) {  // stuck inside the kernel
        free(threads[thread].stack);
        threads[thread].stack = NULL, threads[thread].waits_for = NOTHING;
    }
    return fault;
}
