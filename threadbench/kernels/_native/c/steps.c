/* Running a list of jobs, one after the other, in one parallel region. */
#include "team.h"

const i64 BLOCK_SIZES[3] = {LANES, PANEL, ROWS};

#define ADAPTER(name, Job)                                                                         \
    static bool run_##name(const void *job, Team *team) { return name(job, team); }
#define ENTRY(name, Job) {run_##name, sizeof(Job)},

EACH_KERNEL(ADAPTER)
static const struct {
    bool (*run)(const void *job, Team *team);
    i64 job_bytes;
} KERNELS[] = {EACH_KERNEL(ENTRY)};

typedef struct {
    const Step *first;
    i64 count;
} Steps;

static void lead(Team *team, void *context) {
    const Steps *steps = context;
    const Step *step = steps->first;
    const i64 threads = team->threads;
    for (i64 number = 0; number < steps->count; number++) {
        if (number == team->step) {
            team->threads = step->threads ? min(step->threads, threads) : threads;
            bool has_run = KERNELS[step->kernel].run(step + 1, team);
            team->threads = threads;
            if (!has_run) return;
            team->step++;
        }
        step = (const Step *)((const char *)(step + 1) + KERNELS[step->kernel].job_bytes);
    }
}

i64 run_steps(const Step *steps, i64 count, Team *team) {
    with_region(team, lead, &(Steps){steps, count});
    return team->step == count;
}
