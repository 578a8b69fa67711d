#include "app/ab_run.h"

static const char *const side_names[SIDES] = { "old", "new" };

struct ab_side {
	char *argv[4];
	struct record_options options;
	struct recorder *recorder;
};

void ab_run_free(struct ab_run *ab)
{
	close_fd(&ab->scratch[OLD]);
	close_fd(&ab->scratch[NEW]);
}

static bool prepare(struct ab_run *ab, enum side side, struct ab_side *one,
		    struct supervisor *supervisor, struct error *err)
{
	if (ab->directory && !make_directories(ab->directory))
		return fail_errno(err, "cannot create %s", ab->directory);
	if (!ab->directory && !scratch_open(&ab->scratch[side], err))
		return false;
	ab->traces[side] = ab->directory ?
				   path_printf("%s/%s.dat", ab->directory, side_names[side]) :
				   path_of_fd(ab->scratch[side]);
	one->argv[0] = "/bin/sh";
	one->argv[1] = "-c";
	one->argv[2] = (char *)ab->commands[side];
	one->options.argv = one->argv;
	one->options.output = ab->traces[side].text;
	one->options.child_output = OUTPUT_TO_STDERR;
	one->recorder = recorder_new(&one->options, supervisor, ab->listener, err);
	return one->recorder;
}

/* Old, new, new, old, and so on: neither is always second, and a steady drift cancels. */
static bool take_turns(const struct ab_run *ab, const struct recording *recording,
		       struct ab_side *sides, const struct supervisor *supervisor,
		       struct error *err)
{
	for (uint64_t turn = 0; turn < SIDES * (recording->warmup + recording->repeat); turn++) {
		uint64_t round = turn / SIDES;
		enum side side = (turn + round) % SIDES;
		int status;

		if (turn % SIDES == 0)
			recording_progress(recording, round, ab->listener);
		if (!recorder_run(sides[side].recorder,
				  round < recording->warmup ? RUN_WARM_UP : RUN_RECORDED, &status,
				  err))
			return false;
		if (supervisor->interruption)
			return fail(err, "interrupted");
		if (status && !ab->ignore_failure)
			return fail(
				err,
				"the %s command ended with status %d (--ignore-failure compares it anyway)",
				side_names[side], status);
	}
	return true;
}

bool ab_run_record(struct ab_run *ab, const struct recording *recording, struct error *err)
{
	struct ab_side sides[SIDES] = { { .options = recording->options },
					{ .options = recording->options } };
	struct supervisor supervisor;
	bool done;

	if (!supervisor_start(&supervisor, err))
		return false;
	done = prepare(ab, OLD, &sides[OLD], &supervisor, err) &&
	       prepare(ab, NEW, &sides[NEW], &supervisor, err) &&
	       take_turns(ab, recording, sides, &supervisor, err);
	for (enum side side = OLD; side < SIDES; side++) {
		struct error later;
		struct record_totals totals = {};

		if (sides[side].recorder &&
		    !recorder_finish(sides[side].recorder, &totals, done ? err : &later))
			done = false;
		if (totals.path)
			ab->traces[side] = path_printf("%s", totals.path);
		recorder_free(sides[side].recorder);
	}
	/* After a failure, a signal that is pending would end us before we could say why. */
	if (done)
		sigprocmask(SIG_SETMASK, &supervisor.mask, NULL);
	return done;
}
