#include "recorder/sources/source.h"

#include "base/units.h"
#include "recorder/sources/perf/events.h"
#include "recorder/sources/perf/refusal.h"
#include "recorder/sources/ptrace/source.h"

/* A marker's stack needs the kernel too, to learn what is mapped. */
static bool needs_kernel(const struct sampling *sampling, const struct probe_hits *hits)
{
	return sampling->events.len || sampling->off_cpu || hits->plan->events.len ||
	       events_have_action(&sampling->events, MARK_TAKES_STACK);
}

static struct source *unless_null(struct source *source, struct error *err)
{
	if (!source)
		error_set(err, "out of memory");
	return source;
}

static const char *chosen_sampler(void)
{
	return getenv("TR_SAMPLER") ?: "";
}

static bool uses_perf(struct error *why_not)
{
	error_set(why_not, "TR_SAMPLER=ptrace rules out perf events; unset it to use them");
	return *chosen_sampler() ? streq(chosen_sampler(), "perf") : perf_is_allowed(why_not);
}

void sampling_set_default_rate(struct sampling *sampling, uint64_t frequency,
			       const struct listener *listener)
{
	uint64_t most = perf_max_sample_rate();
	struct error ignored;

	sampling->frequency = frequency;
	if (frequency <= most || !sampling->events.len || sampling->period || !uses_perf(&ignored))
		return;
	sampling->frequency = most;
	tell_warning(
		listener,
		"sampling at %s Hz and not %s, as kernel.perf_event_max_sample_rate allows no more",
		say_count(most).text, say_count(frequency).text);
}

struct source *source_new(const struct sampling *sampling, struct probe_hits *hits,
			  struct pipeline *pipeline, const struct listener *listener,
			  struct error *err)
{
	const char *choice = chosen_sampler();
	struct error reason;

	if (*choice && !streq(choice, "perf") && !streq(choice, "ptrace")) {
		error_set(err, "TR_SAMPLER is '%s', and must be perf or ptrace", choice);
		return NULL;
	}
	if (!needs_kernel(sampling, hits))
		return unless_null(idle_source_new(pipeline), err);
	if (uses_perf(&reason))
		return unless_null(perf_source_new(sampling, hits, pipeline, listener), err);
	return ptrace_source_new(sampling, hits, pipeline, listener, reason.text, err);
}
