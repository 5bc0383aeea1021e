// Happens-before, as PTX defines it. Barriers order memory, and so does a release that an acquire
// observes. Shuffles, votes, and atomics with no fence order nothing.
#include <stdlib.h>

#include "grid.h"

// A clock is a binary tree over the threads' ids. A node's `time` holds for all threads below it.
// Nodes never change, so clocks share them, and a copy costs nothing. Clock 0 is the empty one.
static struct Node {
    Time time, latest;
    Clock halves[2];
} *nodes;
static uint32_t node_count, capacity;
static int height;
Time now;

static Time later(Time a, Time b) { return a > b ? a : b; }

static Clock node(Time time, Clock low, Clock high) {
    if (node_count == capacity) nodes = realloc(nodes, (capacity *= 2) * sizeof *nodes);
    Time latest = later(time, later(nodes[low].latest, nodes[high].latest));
    nodes[node_count] = (struct Node){time, latest, {low, high}};
    return node_count++;
}

void start_ordering(void) {
    nodes = realloc(nodes, (capacity = 1024) * sizeof *nodes);
    nodes[0] = (struct Node){0};
    node_count = now = 1;
    for (height = THREAD_BITS; grid.blocks << THREAD_BITS > 1ul << height;) height++;
}

static Clock joined(Clock a, Clock b) {
    struct Node first = nodes[a], second = nodes[b];
    if (a == b || second.latest <= first.time) return a;
    if (first.latest <= second.time) return b;
    Time time = later(first.time, second.time);
    Clock low = joined(first.halves[0], second.halves[0]);
    Clock high = joined(first.halves[1], second.halves[1]);
    if (time == first.time && low == first.halves[0] && high == first.halves[1]) return a;
    if (time == second.time && low == second.halves[0] && high == second.halves[1]) return b;
    return node(time, low, high);
}

// The subtree of height `top` that holds only `subtree`, of height `level`, on the way to `id`.
static Clock lifted(Clock subtree, int level, int top, uint32_t id) {
    for (; level < top; level++)
        subtree = id >> level & 1 ? node(0, 0, subtree) : node(0, subtree, 0);
    return subtree;
}

static Clock clock_of_lanes(const Time *lanes, int count, Time known) {
    if (count == 1) return *lanes > known ? node(*lanes, 0, 0) : 0;
    Clock low = clock_of_lanes(lanes, count / 2, known);
    Clock high = clock_of_lanes(lanes + count / 2, count / 2, known);
    return low || high ? node(0, low, high) : 0;
}

static Clock clock_of(const Past *past, uint32_t id) {
    Clock warp = clock_of_lanes(past->lanes, WARP, past->block);
    Clock block =
        joined(node(past->block, 0, 0), lifted(warp, __builtin_ctz(WARP), THREAD_BITS, id));
    return joined(past->acquired, lifted(block, THREAD_BITS, height, id));
}

bool is_past(const Thread *thread, Use use) {
    const Past *past = &thread->past;
    uint32_t distance = use.thread ^ thread->id;
    if (!use.time || !distance) return true;
    if (distance < MOST_THREADS && use.time < past->block) return true;
    if (distance < WARP && use.time < past->lanes[use.thread % WARP]) return true;
    Clock clock = past->acquired;
    for (int level = height; use.time < nodes[clock].latest;) {
        if (use.time < nodes[clock].time) return true;
        clock = nodes[clock].halves[use.thread >> --level & 1];
    }
    return false;
}

void order_block(Block *block) {
    Thread *end = block->threads + grid.block_size;
    Clock acquired = 0;
    now++;
    for (Thread *it = block->threads; it < end; it++)
        acquired = joined(acquired, it->past.acquired);
    for (Thread *it = block->threads; it < end; it++)
        it->past.block = now, it->past.acquired = acquired;
}

void order_lanes(Thread *warp, uint32_t mask) {
    Past common = {warp[__builtin_ctz(mask)].past.block};
    now++;
    for (uint32_t rest = mask; rest; rest &= rest - 1) {
        const Past *past = &warp[__builtin_ctz(rest)].past;
        for (int lane = 0; lane < WARP; lane++)
            common.lanes[lane] = later(common.lanes[lane], past->lanes[lane]);
        common.lanes[__builtin_ctz(rest)] = now;
        common.acquired = joined(common.acquired, past->acquired);
    }
    for (uint32_t rest = mask; rest; rest &= rest - 1) warp[__builtin_ctz(rest)].past = common;
}

// A fence acquires what earlier strong reads observed, and later strong writes release its past.
void fence(Thread *thread, int flags) {
    if (flags & ACQUIRES) {
        thread->past.acquired = joined(thread->past.acquired, thread->observed);
        thread->observed = 0;
    }
    if (flags & RELEASES) {
        thread->past.lanes[lane_of(thread)] = ++now;
        thread->fenced = thread->past, thread->has_fenced = true;
    }
}

void observe(Thread *thread, Clock released, int flags) {
    if (flags & ACQUIRES) {
        thread->past.acquired = joined(thread->past.acquired, released);
    } else if (released != thread->last_observed) {  // a loop that waits sees the same many times
        thread->observed = joined(thread->observed, released);
        thread->last_observed = released;
    }
}

// What a strong write releases. An atomic also passes on what the write before it released.
Clock publish(Thread *thread, Clock continued, int flags) {
    if (flags & RELEASES) {
        thread->past.lanes[lane_of(thread)] = ++now;
        return joined(continued, clock_of(&thread->past, thread->id));
    }
    if (thread->has_fenced) thread->published = clock_of(&thread->fenced, thread->id);
    thread->has_fenced = false;
    return joined(continued, thread->published);
}
