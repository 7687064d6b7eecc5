/* The values of torch's bernoulli_, which makes the masks of dropout, bit for bit.
 *
 * torch draws them one at a time from the Mersenne Twister of Matsumoto and Nishimura (1998). The
 * loops here work on the generator's whole state at once, and the compiler vectorises them.
 */
#include "team.h"

enum { WORDS = 624, SHIFT = 397 };

INLINE uint32_t twisted(uint32_t word, uint32_t following, uint32_t far) {
    uint32_t joined = (word & 0x80000000u) | (following & 0x7fffffffu);
    return far ^ (joined >> 1) ^ (-(following & 1) & 0x9908b0dfu);
}

static void advance(uint32_t state[WORDS]) {
    for (int i = 0; i < WORDS - SHIFT; i++)
        state[i] = twisted(state[i], state[i + 1], state[i + SHIFT]);
    for (int i = WORDS - SHIFT; i < WORDS - 1; i++)
        state[i] = twisted(state[i], state[i + 1], state[i + SHIFT - WORDS]);
    state[WORDS - 1] = twisted(state[WORDS - 1], state[0], state[SHIFT - 1]);
}

INLINE uint32_t tempered(uint32_t word) {
    word ^= word >> 11;
    word ^= word << 7 & 0x9d2c5680u;
    word ^= word << 15 & 0xefc60000u;
    return word ^ word >> 18;
}

bool bernoulli(const Bernoulli *job, Team *team) {
    (void)team;
    const uint32_t high_limit = job->limit >> 32, low_limit = job->limit;
    uint32_t state[WORDS], drawn[WORDS + 1] = {0};
    for (int i = 0; i < WORDS; i++) state[i] = job->state[i];
    /* A value takes two words, so one word may be held over from the state before. */
    for (i64 done = 0, used = job->used, held = 0; done < job->count; used = WORDS) {
        if (used == WORDS) advance(state), used = 0;
        for (i64 i = used; i < WORDS; i++) drawn[held + i - used] = tempered(state[i]);
        i64 words = held + WORDS - used, count = min(words / 2, job->count - done);
        float *to = job->output + done;
        for (i64 i = 0; i < count; i++) {
            uint32_t high = drawn[2 * i] & 0x1fffff, low = drawn[2 * i + 1]; /* 53 bits */
            to[i] = (high < high_limit) | ((high == high_limit) & (low < low_limit));
        }
        done += count;
        held = words % 2;
        drawn[0] = drawn[words - 1];
    }
    for (int i = 0; i < WORDS; i++) job->state[i] = state[i];
    return true;
}
