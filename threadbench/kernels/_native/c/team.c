/* A parallel region with work stealing. The first thread to enter leads it, and the others wait for
 * rounds of pieces from the leader. The leader never waits for a thread that has not started, so
 * any number of them may be missing. */
#include "team.h"

#include <sched.h>
#include <stdatomic.h>
#include <time.h>

enum {
    MOST_THREADS = 512,
    NEIGHBOURS = 8, /* adjacent queues that a thread steals from once its own is empty */
    SPINS = 2000,   /* spins after which a waiting thread offers its CPU to others */
};
enum { IDLE, ASKED, WORKING };

/* A thread's state and its queue of consecutive pieces. It takes them from the front, so that it
 * knows what to prefetch, and threads that have run out take them from the back. */
typedef struct {
    _Alignas(64) _Atomic i64 state;
    _Atomic i64 left, front, back;
} Member;

typedef struct {
    Team *team;
    void (*lead)(Team *, void *);
    void *lead_context;
    _Atomic i64 leader; /* its index in the parallel loop, or -1 */
    _Atomic bool is_over;
    _Alignas(64) Piece piece;
    const void *context;
    i64 workers;
    Member members[MOST_THREADS];
} Region;

static void wait_a_moment(i64 *spins) {
    if (++*spins > SPINS) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
}

static bool change(Member *member, i64 from, i64 to) {
    return atomic_compare_exchange_strong(&member->state, &from, to);
}

static void drain(const Region *r, Member *queue, bool is_own, Worker *worker) {
    while (atomic_load(&queue->left) > 0 && atomic_fetch_sub(&queue->left, 1) > 0)
        r->piece(r->context, is_own ? queue->front++ : --queue->back, worker);
}

/* Runs a thread's own pieces, and then steals from other queues. Beyond its neighbours the distance
 * doubles, which reaches far parts of a large team without visiting all of it. */
static void work(Region *r, i64 number, Worker *worker) {
    drain(r, &r->members[number], true, worker);
    for (i64 i = 1; i < r->workers; i += i < NEIGHBOURS ? 1 : i)
        drain(r, &r->members[(number + i) % r->workers], false, worker);
}

static Worker new_worker(const Team *team, i64 number) {
    return (Worker){team->own ? team->own + number * team->own_size : NULL, -1};
}

static void help(Region *r, i64 number) {
    Member *member = &r->members[number];
    for (i64 spins = 0; !atomic_load(&r->is_over); wait_a_moment(&spins)) {
        if (atomic_load(&member->state) != ASKED || !change(member, ASKED, WORKING)) continue;
        Worker worker = new_worker(r->team, number);
        work(r, number, &worker);
        atomic_store(&member->state, IDLE);
        spins = 0;
    }
}

static void enter(i64 index, i64 end, void *region) {
    (void)end;
    Region *r = region;
    i64 leader = -1;
    if (atomic_compare_exchange_strong(&r->leader, &leader, index)) {
        r->lead(r->team, r->lead_context);
        atomic_store(&r->is_over, true);
    } else {
        help(r, index ? index : leader); /* the leader is always number 0 */
    }
}

void with_region(Team *team, void (*lead)(Team *, void *), void *context) {
    team->threads = min(team->threads, MOST_THREADS);
    team->region = NULL;
    if (team->threads == 1 || team->log) {
        lead(team, context);
        return;
    }
    Region r;
    r.team = team;
    r.lead = lead;
    r.lead_context = context;
    atomic_init(&r.leader, -1);
    atomic_init(&r.is_over, false);
    for (i64 i = 0; i < team->threads; i++) atomic_init(&r.members[i].state, IDLE);
    team->region = &r;
    team->parallel_for(0, team->threads, 1, enter, &r);
    team->region = NULL;
}

static i64 nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void note(Team *team, i64 number) {
    if (team->log_room-- > 0) *team->log++ = number;
}

static void run_logged(Team *team, i64 pieces, Piece piece, const void *context) {
    i64 workers = min(team->threads, pieces);
    note(team, team->step);
    note(team, workers);
    note(team, pieces);
    for (i64 number = 0; number < workers; number++) {
        Worker worker = new_worker(team, 0);
        Range own = even_part(pieces, workers, number);
        for (i64 i = own.first; i < own.first + own.count; i++) {
            i64 started = nanoseconds();
            piece(context, i, &worker);
            note(team, nanoseconds() - started);
        }
    }
}

void run_pieces(Team *team, i64 pieces, Piece piece, const void *context) {
    Region *r = team->region;
    i64 workers = min(team->threads, pieces);
    Worker worker = new_worker(team, 0);
    if (team->log) {
        run_logged(team, pieces, piece, context);
        return;
    }
    if (workers <= 1) {
        for (i64 i = 0; i < pieces; i++) piece(context, i, &worker);
        return;
    }
    r->piece = piece;
    r->context = context;
    r->workers = workers;
    /* Every queue is filled before any thread is asked, since each looks at the others'. */
    for (i64 i = 0; i < workers; i++) {
        Range own = even_part(pieces, workers, i);
        atomic_store_explicit(&r->members[i].left, own.count, memory_order_relaxed);
        atomic_store_explicit(&r->members[i].front, own.first, memory_order_relaxed);
        atomic_store_explicit(&r->members[i].back, own.first + own.count, memory_order_relaxed);
    }
    for (i64 i = 1; i < workers; i++)
        atomic_store_explicit(&r->members[i].state, ASKED, memory_order_release);
    work(r, 0, &worker);
    for (i64 i = 1; i < workers; i++) {
        Member *member = &r->members[i];
        if (atomic_load(&member->state) == ASKED && change(member, ASKED, IDLE))
            drain(r, member, false, &worker);
        for (i64 spins = 0; atomic_load(&member->state) != IDLE;) wait_a_moment(&spins);
    }
}
