#include "recorder/source.h"

#include "recorder/perf/refusal.h"
#include "recorder/ptrace/source.h"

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

struct source *source_new(const struct sampling *sampling, struct probe_hits *hits,
			  struct pipeline *pipeline, const struct listener *listener,
			  struct error *err)
{
	const char *choice = getenv("TR_SAMPLER") ?: "";
	struct error reason = { "TR_SAMPLER=ptrace rules out perf events; unset it to use them" };

	if (*choice && !streq(choice, "perf") && !streq(choice, "ptrace")) {
		error_set(err, "TR_SAMPLER is '%s', and must be perf or ptrace", choice);
		return NULL;
	}
	if (!needs_kernel(sampling, hits))
		return unless_null(idle_source_new(pipeline), err);
	if (*choice ? streq(choice, "perf") : perf_is_allowed(&reason))
		return unless_null(perf_source_new(sampling, hits, pipeline, listener), err);
	return ptrace_source_new(sampling, hits, pipeline, listener, reason.text, err);
}
