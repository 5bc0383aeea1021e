// What the executor's parts share: threads.c schedules, instructions.c computes, memory.c checks
// each access, and ordering.c knows which accesses happen before which.
#include <stdbool.h>
#include <stdint.h>

enum { WARP = 32, THREAD_BITS = 10, MOST_THREADS = 1 << THREAD_BITS, SHARED_BYTES = 48 << 10 };

// program.py reads these names from the library, and numbers instructions by them.
#define OPERATIONS(X) \
    X(mov) X(selp) X(pack) X(unpack) X(cvt) X(setp) X(add) X(sub) X(mad) X(madhi) X(div) X(rem) \
    X(min) X(max) X(neg) X(abs) X(and) X(or) X(xor) X(not) X(shl) X(shr) X(shfleft) X(shfright) \
    X(popc) X(clz) X(brev) X(bfind) X(bfe) X(bfi) X(prmt) \
    X(fsetp) X(fcvt) X(fadd) X(fsub) X(fmul) X(ffma) X(fdiv) X(frcp) X(fmin) X(fmax) X(fneg) \
    X(fabs) X(fcopysign) X(fsqrt) X(frsqrt) X(fex2) X(flg2) X(exch) X(cas) \
    X(ld) X(st) X(atom) X(fence) X(bra) X(ret) X(trap) X(nanosleep) \
    X(bar) X(syncwarp) X(shfl) X(vote)
#define AS_CONSTANT(name) OP_##name,
enum Operation { OPERATIONS(AS_CONSTANT) };

// program.py repeats the following, in this order.
enum Special { SINK, ALWAYS, TID, NTID, CTAID, NCTAID, LANEID, FIRST_PARAMETER };
enum Kind { UNSIGNED, SIGNED, FLOAT };
enum Space { GENERIC, GLOBAL, SHARED, LOCAL, PARAMETER };
enum Rounding { NEAREST, TO_ZERO, DOWNWARD, UPWARD };
enum Shuffle { INDEXED, UP, DOWN, BUTTERFLY };
enum Vote { BALLOT, ALL, ANY, COUNT };
enum Outcome { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };
enum Flag {
    STRONG = 1, ACQUIRES = 2, RELEASES = 4, NONCOHERENT = 8,
    FLUSHES = 16, SATURATES = 32, TO_WHOLE = 64,
    VARIANT = 128,  // shf.wrap or bfind.shiftamt
};
// Where the two spaces lie among generic addresses.
#define SHARED_WINDOW (1ul << 60)
#define LOCAL_WINDOW (2ul << 60)

typedef struct {
    uint64_t mask, sign;  // of the operands' type, since a register's other bits mean nothing
    int32_t offset;       // added to an address, or the instruction that a branch goes to
    uint32_t guard, operands[6];  // registers, of which some hold constants
    uint8_t operation, bits, kind, result_bits, result_kind, mode, space, flags, skips_on, count;
} Instruction;

typedef uint32_t Time;   // advances with each synchronisation
typedef uint32_t Clock;  // for any thread of the grid, the time before which its accesses are past
typedef struct { uint32_t thread; Time time : 31; bool is_strong : 1; } Use;
// The last uses of some bytes. `released` is what a thread acquires by observing them.
typedef struct { Use write, strong_writes[2], reads[2]; Clock released; } Cell;

typedef struct { uint64_t low, high; } Span;

// An allocation, or a block's shared memory. Each of `cells` covers `1 << shift` bytes.
typedef struct { uint64_t start, stop; Span read, written; Cell *cells; uint64_t shift; } Region;

// The accesses that happen before a thread's next one, beside its own.
typedef struct {
    Time block, lanes[WARP];
    Clock acquired;
} Past;

typedef struct {
    const Instruction *next, *waits_at;
    uint64_t *registers;
    char *local;
    struct Block *block;
    uint32_t id;  // the block's number, and then THREAD_BITS for the thread's
    Past past, fenced;  // now, and at its last fence
    Clock observed, last_observed;  // what its next fence will acquire, and the newest part of it
    Clock published;  // `fenced` as a clock, which is built only when a strong write needs it
    bool has_fenced;  // since `published` was built
} Thread;

typedef struct Block {
    Thread threads[MOST_THREADS];
    uint32_t waiting_lanes[MOST_THREADS / WARP];
    int unfinished, at_barrier;
    const Instruction *barrier;
    Region shared;
    _Alignas(16) uint32_t memory[SHARED_BYTES / 4];
} Block;

typedef struct {
    const Instruction *code;
    const uint64_t *constants;  // the registers after the parameters
    uint64_t *parameters;
    Region *regions;  // sorted
    uint64_t parameter_count, constant_count, register_count, local_bytes, region_count;
    uint64_t blocks, block_size, shared_bytes, seed, poison;
} Grid;

extern Grid grid;
extern Time now;
extern uint64_t idle_polls;

static inline int lane_of(const Thread *thread) { return thread->id % WARP; }

// threads.c
_Noreturn void fail(const Thread *thread, const char *format, ...);
uint32_t draw(uint32_t below);
void wake(Thread *thread);
void finish(Thread *thread);
void meet_block(Thread *thread, const Instruction *it);
void meet_lanes(Thread *thread, const Instruction *it);

// instructions.c
void resume(Thread *thread);

// memory.c
enum Access { READ, WRITE, UPDATE };
void *checked(Thread *thread, const Instruction *it, uint64_t address, enum Access);
void forget_uses(Region *region);

// ordering.c
void start_ordering(void);
bool is_past(const Thread *thread, Use use);
void order_block(Block *block);
void order_lanes(Thread *warp, uint32_t mask);
void fence(Thread *thread, int flags);
void observe(Thread *thread, Clock released, int flags);
Clock publish(Thread *thread, Clock continued, int flags);
