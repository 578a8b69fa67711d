#include "app/ab_run.h"

#include "cli/common/terminal.h"

static const char *const side_names[SIDES] = { "old", "new" };

struct fighter {
	char *argv[4];
	struct record_options options;
	struct recorder *recorder;
};

void duel_free(struct duel *duel)
{
	close_fd(&duel->scratch[OLD]);
	close_fd(&duel->scratch[NEW]);
}

static bool prepare(struct duel *duel, enum side side, struct fighter *fighter,
		    struct supervisor *supervisor, struct error *err)
{
	if (duel->directory && !make_directories(duel->directory))
		return fail_errno(err, "cannot create %s", duel->directory);
	if (!duel->directory && (duel->scratch[side] = open_scratch()) < 0)
		return fail_errno(err, "cannot create a temporary file (TMPDIR says where)");
	duel->traces[side] = duel->directory ?
				     path_printf("%s/%s.dat", duel->directory, side_names[side]) :
				     path_of_fd(duel->scratch[side]);
	fighter->argv[0] = "/bin/sh";
	fighter->argv[1] = "-c";
	fighter->argv[2] = (char *)duel->commands[side];
	fighter->options.argv = fighter->argv;
	fighter->options.output = duel->traces[side].text;
	fighter->options.child_output = OUTPUT_TO_STDERR;
	fighter->recorder = recorder_new(&fighter->options, supervisor, &terminal_listener, err);
	return fighter->recorder;
}

/* Old, new, new, old, and so on: neither is always second, and a steady drift cancels. */
static bool take_turns(const struct duel *duel, const struct recording *recording,
		       struct fighter *fighters, const struct supervisor *supervisor,
		       struct error *err)
{
	for (uint64_t turn = 0; turn < SIDES * (recording->warmup + recording->repeat); turn++) {
		uint64_t round = turn / SIDES;
		enum side side = (turn + round) % SIDES;
		int status;

		if (turn % SIDES == 0)
			recording_progress(recording, round);
		if (!recorder_run(fighters[side].recorder,
				  round < recording->warmup ? RUN_WARM_UP : RUN_RECORDED, &status,
				  err))
			return false;
		if (supervisor->interruption)
			return fail(err, "interrupted");
		if (status && !duel->ignore_failure)
			return fail(
				err,
				"the %s command ended with status %d (--ignore-failure compares it anyway)",
				side_names[side], status);
	}
	return true;
}

bool duel_record(struct duel *duel, const struct recording *recording, struct error *err)
{
	struct fighter fighters[SIDES] = { { .options = recording->options },
					   { .options = recording->options } };
	struct supervisor supervisor;
	bool done;

	if (!supervisor_start(&supervisor, err))
		return false;
	done = prepare(duel, OLD, &fighters[OLD], &supervisor, err) &&
	       prepare(duel, NEW, &fighters[NEW], &supervisor, err) &&
	       take_turns(duel, recording, fighters, &supervisor, err);
	for (enum side side = OLD; side < SIDES; side++) {
		struct error later;
		struct record_totals totals = {};

		if (fighters[side].recorder &&
		    !recorder_finish(fighters[side].recorder, &totals, done ? err : &later))
			done = false;
		if (totals.path)
			duel->traces[side] = path_printf("%s", totals.path);
		recorder_free(fighters[side].recorder);
	}
	/* After a failure, a signal that is pending would end us before we could say why. */
	if (done)
		sigprocmask(SIG_SETMASK, &supervisor.mask, NULL);
	return done;
}
