#include "recorder/samplers.h"

#include "base/units.h"
#include "recorder/recorder.h"
#include "recorder/sources/agent/source.h"
#include "recorder/sources/perf/events.h"
#include "recorder/sources/perf/source.h"
#include "recorder/sources/ptrace/source.h"

static const char *chosen_sampler(void)
{
	return getenv("TR_SAMPLER") ?: "";
}

static bool uses_perf(struct error *why_not)
{
	error_set(why_not, "TR_SAMPLER=%s rules out perf events; unset it to use them",
		  chosen_sampler());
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

/* How many events are clocks of CPU time. None are counted if one is of user or kernel mode alone.
 */
static size_t count_plain_clocks(const struct sampling *sampling)
{
	size_t count = 0;

	vec_each (event, &sampling->events) {
		if (event->kind->counts_time && (event->no_kernel || event->no_user))
			return 0;
		count += event->kind->counts_time;
	}
	return count;
}

/*
 * Neither Python's frames nor the rest of a deep stack can be had from the kernel's copy. Without
 * an agent, ptrace has all. Who asks for a smaller copy wants no more than that.
 */
static bool add_beside_perf(struct fallback *fallback, struct event_sources *sources,
			    struct error *err)
{
	const struct sampling *sampling = fallback->setup->sampling;
	struct event_source *agent = NULL;

	if (sampling->no_agent || target_is_wide(&sampling->target) || sampling->target.cpus.len)
		return true;
	fallback->ptrace = ptrace_standby_new(fallback->setup, NULL, err);
	if (!sources_add(sources, fallback->ptrace, err))
		return false;
	if (sampling->call_graph && !sampling->stack_bytes)
		perf_source_lend_tracer(fallback->perf, fallback->ptrace);
	if (!count_plain_clocks(sampling))
		return true;
	if (!sources_add(sources, python_watch_new(fallback, err), err))
		return false;
	if (!target_is_command(&sampling->target))
		return true;
	agent = agent_source_new(fallback, NULL, err);
	return agent ? sources_add(sources, agent, err) : !err->is_memory;
}

/* It sees a thread only when that runs, and what is mapped only when it takes a sample. */
static bool suits_agent(const struct source_setup *setup, struct error *why_not)
{
	const struct sampling *sampling = setup->sampling;

	return (!sampling->no_agent && target_is_command(&sampling->target) && !sampling->off_cpu &&
		!setup->probes->events.len &&
		!events_have_action(&sampling->events, MARK_TAKES_STACK) && sampling->events.len &&
		count_plain_clocks(sampling) == sampling->events.len &&
		sampling_period(sampling) >= SHORTEST_PERIOD_NS) ||
	       fail(why_not,
		    "the agent samples only the CPU time of a command, up to 10,000 times a second");
}

static bool add_without_perf(struct fallback *fallback, const char *reason,
			     struct event_sources *sources, struct error *err)
{
	const struct source_setup *setup = fallback->setup;
	struct event_source *agent = !streq(chosen_sampler(), "ptrace") && suits_agent(setup, err) ?
					     agent_source_new(fallback, reason, err) :
					     NULL;

	if (!agent && streq(chosen_sampler(), "agent"))
		return fail_within(err, "TR_SAMPLER=agent");
	if (!agent)
		return sources_add(sources, ptrace_source_new(setup, reason, err), err);
	fallback->ptrace = ptrace_standby_new(setup, agent_source_invitation(agent), err);
	if (sources_add(sources, fallback->ptrace, err))
		return sources_add(sources, agent, err);
	agent->ops->free(agent);
	return false;
}

/* The agent also follows the heap and asks for names, so it goes along where it samples no time. */
static bool add_idle_agent(struct fallback *fallback, struct event_sources *sources,
			   struct error *err)
{
	const struct sampling *sampling = fallback->setup->sampling;
	struct event_source *agent;

	if (fallback->has_agent || sampling->no_agent || !target_is_command(&sampling->target) ||
	    (!sampling->events.len && !sampling->off_cpu))
		return true;
	agent = agent_source_new(fallback, NULL, err);
	if (!agent)
		return sampling->has_heap ? fail_within(err, "--heap") : !err->is_memory;
	agent_source_make_idle(agent);
	return sources_add(sources, agent, err);
}

/* A marker's stack needs a sampler too, to learn what is mapped. */
bool samplers_add(const struct source_setup *setup, struct fallback *fallback,
		  struct event_sources *sources, struct error *err)
{
	const struct sampling *sampling = setup->sampling;
	const char *choice = chosen_sampler();
	struct error reason;

	if (*choice && !streq(choice, "perf") && !streq(choice, "agent") &&
	    !streq(choice, "ptrace"))
		return fail(err, "TR_SAMPLER is '%s', and must be perf, agent or ptrace", choice);
	if (!sampling->events.len && !sampling->off_cpu && !setup->probes->events.len &&
	    !events_have_action(&sampling->events, MARK_TAKES_STACK))
		return true;
	fallback->setup = setup;
	if (!uses_perf(&reason))
		return add_without_perf(fallback, reason.text, sources, err) &&
		       add_idle_agent(fallback, sources, err);
	fallback->perf = perf_source_new(setup, err);
	return sources_add(sources, fallback->perf, err) &&
	       add_beside_perf(fallback, sources, err) && add_idle_agent(fallback, sources, err);
}
