// Interprets PTX, in the form that program.py gives it.
#include <fenv.h>
#include <float.h>
#include <math.h>
#include <string.h>

#include "grid.h"

#define AS_WORD(name) #name " "
const char *operations = OPERATIONS(AS_WORD);

enum { ACCESSES_PER_TURN = 16, GPU_NAN = 0x7FFFFFFF };
typedef union {
    uint64_t bits;
    float as_float;
    double as_double;
} Number;

#define RAW(at) registers[it->operands[at]]
#define WHOLE(at) extended(it, RAW(at))
#define REAL(at) real(it, RAW(at))

static uint64_t extended(const Instruction *it, uint64_t bits) {
    return ((bits & it->mask) ^ it->sign) - it->sign;
}

static uint64_t low_bits(uint64_t count) { return count < 64 ? (1ul << count) - 1 : -1; }

static bool is_less(const Instruction *it, uint64_t a, uint64_t b) {
    return it->sign ? (int64_t)a < (int64_t)b : a < b;
}

static double flushed(const Instruction *it, double value, int bits) {
    bool flushes = it->flags & FLUSHES && fabs(value) < (bits == 32 ? FLT_MIN : DBL_MIN);
    return flushes ? copysign(0, value) : value;
}

static double real(const Instruction *it, uint64_t bits) {
    Number number = {bits};
    return flushed(it, it->bits == 32 ? number.as_float : number.as_double, it->bits);
}

static uint64_t real_result(const Instruction *it, double value) {
    if (it->flags & SATURATES) value = fmin(fmax(value, 0), 1);
    value = flushed(it, value, it->result_bits);
    if (it->result_bits == 64) return (Number){.as_double = value}.bits;
    return isnan(value) ? GPU_NAN : (uint32_t)(Number){.as_float = value}.bits;
}

// Numbers that are out of range go to the nearest end of it.
static uint64_t whole_result(const Instruction *it, double value) {
    int digits = it->result_bits - (it->result_kind == SIGNED);
    if (isnan(value))
        return it->bits == 64 || it->result_bits == 64 ? -1ul << (it->result_bits - 1) : 0;
    if (value >= ldexp(1, digits)) return low_bits(digits);
    if (it->result_kind == SIGNED) return (int64_t)fmax(value, -ldexp(1, digits));
    return fmax(value, 0);
}

static uint64_t converted_to_real(const Instruction *it, uint64_t whole) {
    long double exact = it->sign ? (long double)(int64_t)whole : (long double)whole;
    return real_result(it, it->result_bits == 32 ? (float)exact : (double)exact);
}

// Doubles hold enough digits for a float32 sum, product, quotient or root to be rounded correctly.
static uint64_t real_arithmetic(const Instruction *it, const uint64_t *registers) {
    if (it->kind != FLOAT) return converted_to_real(it, WHOLE(1));
    double a = REAL(1), b = REAL(2), result = 0;
    switch (it->operation) {
        case OP_fadd: result = a + b; break;
        case OP_fsub: result = a - b; break;
        case OP_fmul: result = a * b; break;
        case OP_ffma: result = it->bits == 32 ? fmaf(a, b, REAL(3)) : fma(a, b, REAL(3)); break;
        case OP_fdiv: result = a / b; break;
        case OP_frcp: result = 1 / a; break;
        case OP_fmin: result = a == b && signbit(b) ? b : a == b ? a : fmin(a, b); break;
        case OP_fmax: result = a == b && signbit(a) ? b : a == b ? a : fmax(a, b); break;
        case OP_fneg: result = -a; break;
        case OP_fabs: result = fabs(a); break;
        case OP_fcopysign: result = copysign(b, a); break;
        case OP_fsqrt: result = sqrt(a); break;
        case OP_frsqrt: result = 1 / sqrt(a); break;
        case OP_fex2: result = exp2(a); break;
        case OP_flg2: result = log2(a); break;
        case OP_fcvt: result = it->flags & TO_WHOLE ? nearbyint(a) : a; break;
    }
    return it->result_kind == FLOAT ? real_result(it, result) : whole_result(it, result);
}

static uint64_t rounded_arithmetic(const Instruction *it, const uint64_t *registers) {
    static const int directions[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    if (it->mode != NEAREST) fesetround(directions[it->mode]);
    volatile uint64_t result = real_arithmetic(it, registers);
    if (it->mode != NEAREST) fesetround(FE_TONEAREST);
    return result;
}

static uint64_t quotient(const Instruction *it, uint64_t a, uint64_t b) {
    if (!b) return -1;
    if (!it->sign) return a / b;
    return b == -1ul ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

static uint64_t shifted_right(const Instruction *it, uint64_t a, uint32_t count) {
    return it->sign     ? (uint64_t)((int64_t)a >> (count < 64 ? count : 63))
           : count < 64 ? a >> count
                        : 0;
}

static uint64_t field(const Instruction *it, uint64_t a, uint8_t start, uint8_t length) {
    uint64_t shifted = shifted_right(it, a, start), kept = low_bits(length);
    bool is_negative = it->sign && length && length < 64 && shifted >> (length - 1) & 1;
    return is_negative ? shifted | ~kept : shifted & kept;
}

static uint64_t with_field(uint64_t inserted, uint64_t base, uint8_t start, uint8_t length) {
    if (start >= 64) return base;
    return base ^ ((base ^ inserted << start) & low_bits(length) << start);
}

static uint64_t permuted(uint64_t bytes, uint32_t selectors) {
    uint64_t result = 0;
    for (int place = 0; place < 32; place += 8, selectors >>= 4) {
        int8_t byte = bytes >> selectors % 8 * 8;
        result |= (uint64_t)(uint8_t)(selectors & 8 ? byte >> 7 : byte) << place;
    }
    return result;
}

static uint64_t reversed(uint64_t a, int bits) {
    uint64_t result = 0;
    for (; bits--; a >>= 1) result = result << 1 | (a & 1);
    return result;
}

static int bit_length(uint64_t a) { return a ? 64 - __builtin_clzl(a) : 0; }

// The operations that atomics have too.
static inline uint64_t combined(const Instruction *it, int operation, uint64_t a, uint64_t b) {
    switch (operation) {
        case OP_add: return a + b;
        case OP_and: return a & b;
        case OP_or: return a | b;
        case OP_xor: return a ^ b;
        case OP_min: return is_less(it, a, b) ? a : b;
        case OP_max: return is_less(it, a, b) ? b : a;
        default: return b;
    }
}

static uint64_t loaded(const Instruction *it, const void *place, int at) {
    switch (it->bits) {
        case 8: return extended(it, ((uint8_t *)place)[at]);
        case 16: return extended(it, ((uint16_t *)place)[at]);
        case 32: return extended(it, ((uint32_t *)place)[at]);
        default: return ((uint64_t *)place)[at];
    }
}

static void store(void *place, const void *bytes, int size) {
    if (memcmp(place, bytes, size)) idle_polls = 0;
    memcpy(place, bytes, size);
}

// The operands are the address, and then the values.
static void access_memory(Thread *thread, const Instruction *it) {
    uint64_t *registers = thread->registers, address = RAW(0) + it->offset;
    int size = it->bits / 8;
    if (it->operation == OP_ld) {
        void *place = checked(thread, it, address, READ);
        for (int at = 0; at < it->count; at++) RAW(1 + at) = loaded(it, place, at);
    } else if (it->operation == OP_st) {
        char bytes[4 * sizeof *registers];
        for (int at = 0; at < it->count; at++)
            memcpy(bytes + at * size, &RAW(1 + at), sizeof *registers);
        store(checked(thread, it, address, WRITE), bytes, it->count * size);
    } else {
        void *place = checked(thread, it, address, UPDATE);
        uint64_t old = loaded(it, place, 0), new = combined(it, it->mode, old, WHOLE(2));
        if (it->mode == OP_cas) new = old == WHOLE(2) ? WHOLE(3) : old;
        store(place, &new, size);
        RAW(1) = old;
    }
}

// Runs a thread until it ends, waits, or gives up its turn.
void resume(Thread *thread) {
    uint64_t *registers = thread->registers;
    for (const Instruction *next = thread->next;;) {
        const Instruction *it = next++;
        if ((registers[it->guard] & 1) == it->skips_on) continue;
        uint64_t a = WHOLE(1), b = WHOLE(2), result;
        switch (it->operation) {
            case OP_mov: result = a; break;
            case OP_selp: result = RAW(3) & 1 ? a : b; break;
            case OP_setp:
                result = !!(it->mode & (a == b ? EQUAL : is_less(it, a, b) ? LESS : GREATER));
                break;
            case OP_add: result = combined(it, OP_add, a, b); break;
            case OP_and: result = combined(it, OP_and, a, b); break;
            case OP_or: result = combined(it, OP_or, a, b); break;
            case OP_xor:
            case OP_min:
            case OP_max: result = combined(it, it->operation, a, b); break;
            case OP_sub: result = a - b; break;
            case OP_mad: result = a * b + RAW(3); break;
            case OP_madhi:
                result =
                    (it->sign ? (__int128)(int64_t)a * (int64_t)b : (unsigned __int128)a * b) >>
                    it->bits;
                result += RAW(3);
                break;
            case OP_div: result = quotient(it, a, b); break;
            case OP_rem: result = a - quotient(it, a, b) * b; break;
            case OP_neg: result = -a; break;
            case OP_abs: result = (int64_t)a < 0 ? -a : a; break;
            case OP_not: result = ~a; break;
            case OP_shl: result = (uint32_t)RAW(2) < 64 ? a << (uint32_t)RAW(2) : 0; break;
            case OP_shr: result = shifted_right(it, a, RAW(2)); break;
            case OP_shfleft:
            case OP_shfright: {
                int count = it->flags & VARIANT ? WHOLE(3) % 32 : WHOLE(3) < 32 ? WHOLE(3) : 32;
                result = (b << 32 | a) >> (it->operation == OP_shfleft ? 32 - count : count);
                break;
            }
            case OP_popc: result = __builtin_popcountl(a); break;
            case OP_clz: result = it->bits - bit_length(a); break;
            case OP_brev: result = reversed(a, it->bits); break;
            case OP_bfind: {
                int length = bit_length(is_less(it, a, 0) ? ~a : a);
                result = length && it->flags & VARIANT ? it->bits - length : length - 1;
                break;
            }
            case OP_bfe: result = field(it, a, RAW(2), RAW(3)); break;
            case OP_bfi: result = with_field(a, b, RAW(3), RAW(4)); break;
            case OP_prmt: result = permuted(b << 32 | a, RAW(3)); break;
            case OP_cvt:
                result = a & low_bits(it->result_bits);
                if (it->result_kind == SIGNED && result >> (it->result_bits - 1))
                    result |= ~low_bits(it->result_bits);
                break;
            case OP_pack:
            case OP_unpack: {
                int width = it->bits / it->count;
                result = it->operation == OP_pack ? 0 : RAW(0);
                for (int at = 0; at < it->count; at++)
                    if (it->operation == OP_pack)
                        result |= (RAW(1 + at) & low_bits(width)) << at * width;
                    else
                        RAW(1 + at) = result >> at * width;
                break;
            }
            case OP_fsetp: {
                double x = REAL(1), y = REAL(2);
                result = !!(it->mode & (x == y  ? EQUAL
                                        : x < y ? LESS
                                        : x > y ? GREATER
                                                : UNORDERED));
                break;
            }
            default: result = rounded_arithmetic(it, registers); break;

            case OP_bra: next = grid.code + it->offset; continue;
            case OP_fence: fence(thread, it->flags); continue;
            case OP_ld:
            case OP_st:
            case OP_atom:
                thread->next = next;
                access_memory(thread, it);
                if (it->space == PARAMETER || (!(it->flags & STRONG) && draw(ACCESSES_PER_TURN)))
                    continue;
                return wake(thread);
            case OP_nanosleep: thread->next = next; return wake(thread);
            case OP_bar: thread->next = next; return meet_block(thread, it);
            case OP_syncwarp:
            case OP_shfl:
            case OP_vote: thread->next = next; return meet_lanes(thread, it);
            case OP_trap: thread->next = next; fail(thread, "traps");
            case OP_ret: return finish(thread);
        }
        RAW(0) = result;
    }
}
