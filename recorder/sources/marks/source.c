#include "recorder/sources/marks/source.h"

#include <stdio.h>

#include "recorder/host/ticks.h"
#include "recorder/process/shared_memory.h"
#include "recorder/sources/marks/collector.h"

#define FEWEST_BLOCKS 2

struct mark_session {
	struct event_source source;
	const struct source_setup *setup;
	uint64_t probe_rules;
	struct shared_memory shared; /* the command inherits its descriptor */
	struct mark_memory *memory;
	size_t block_count;
	struct mark_collector *collector;
	VEC(char *) environment; /* the command's; it ends in NULL */
	char variable[96];
};

static struct mark_session *session_of(struct event_source *source)
{
	return (struct mark_session *)source;
}

static bool make_environment(struct mark_session *session)
{
	snprintf(session->variable, sizeof(session->variable), MARK_SESSION_VARIABLE "=%d:%llu:%d",
		 session->shared.fd, (unsigned long long)session->shared.inode, getpid());
	for (char **entry = environ; *entry; entry++)
		if (!starts_with(*entry, MARK_SESSION_VARIABLE "=") &&
		    !vec_push(&session->environment, *entry))
			return false;
	return vec_push(&session->environment, session->variable) &&
	       vec_push(&session->environment, NULL);
}

static bool open_session(struct mark_session *session, const struct mark_options *options,
			 struct error *err)
{
	const struct source_setup *setup = session->setup;
	const struct events *events = &setup->sampling->events;
	struct mark_supply from = { .block_count = session->block_count,
				    .events = events,
				    .first_event = setup->probes->first_event +
						   setup->probes->events.len };

	if (from.block_count < FEWEST_BLOCKS || from.block_count > MARK_MAX_BLOCKS)
		return fail(err, "the buffer for markers must be from 128 KiB to 1 GiB");
	if (!shared_memory_create(&session->shared, "tr-marks", mark_memory_size(from.block_count)))
		return fail_errno(err, "cannot make the buffer for markers");
	vec_each (event, &setup->probes->events)
		from.is_switched_by_probes |= (*event)->actions & (MARK_STARTS | MARK_STOPS);
	from.flags = (ticks_are_trusted() ? MARK_USES_TSC : 0) | (options->waits ? MARK_WAITS : 0);
	if (events_have_action(events, MARK_STARTS | MARK_STOPS) && !from.is_switched_by_probes)
		from.flags |= MARK_HAS_TRIGGERS;
	from.memory = session->memory = session->shared.at;
	memcpy(from.memory->magic, MARK_MEMORY_MAGIC, sizeof(from.memory->magic));
	from.memory->byte_order = MARK_BYTE_ORDER;
	from.memory->flags = from.flags;
	from.memory->block_count = from.block_count;
	from.memory->rule_count = events->rule_count;
	memcpy(from.memory->rules, events->rules, sizeof(from.memory->rules));
	session->collector = collector_new(&from, setup->pipeline, setup->listener);
	return (session->collector && make_environment(session)) || fail_memory(err);
}

static void marks_equip(struct event_source *source, struct launch *launch)
{
	launch->environment = session_of(source)->environment.at;
	launch->inherited_fd = session_of(source)->shared.fd;
}

static bool marks_attach(struct event_source *source, pid_t pid, struct error *err)
{
	(void)pid;
	return collector_start_run(session_of(source)->collector, err);
}

static bool marks_watch(struct event_source *source, struct source_wait *wait)
{
	wait->timeout_ms =
		MIN(wait->timeout_ms, collector_patience_ms(session_of(source)->collector));
	return true;
}

static bool marks_drain(struct event_source *source, uint64_t until, struct error *err)
{
	(void)until;
	return collector_drain(session_of(source)->collector, err);
}

static bool marks_conclude(struct event_source *source, uint64_t run, struct error *err)
{
	(void)run;
	return collector_conclude(session_of(source)->collector, err);
}

static void marks_review(struct event_source *source)
{
	struct mark_session *session = session_of(source);
	const struct mark_catalog *catalog = collector_catalog(session->collector);
	const struct events *events = catalog->events;

	if (!session->memory)
		return;
	for (size_t i = 0; i < events->rule_count; i++) {
		const char *glob = events->rules[i].glob;
		struct path near;

		if ((catalog->matched_rules | session->probe_rules) >> i & 1)
			continue;
		near = probe_plan_suggest(session->setup->probes, glob);
		if (near.text[0])
			tell_warning(catalog->listener,
				     "no marker that matches %s was hit; did you mean %s?", glob,
				     near.text);
		else
			tell_warning(
				catalog->listener,
				"no marker that matches %s was hit; 'tr list FILE' shows those that a program has",
				glob);
	}
	if (session->memory->undefined)
		tell_warning(
			catalog->listener,
			"some markers were not recorded: there are over %d, or a format is over %d bytes",
			MARK_MAX_DEFINITIONS, MARK_MAX_TEXT);
}

static void marks_abandon(struct event_source *source)
{
	struct mark_session *session = session_of(source);

	if (session->memory)
		__atomic_store_n(&session->memory->is_closed, true, __ATOMIC_RELAXED);
	session->memory = NULL;
	shared_memory_close(&session->shared);
	vec_free(&session->environment);
}

static void free_session(struct event_source *source)
{
	collector_free(session_of(source)->collector);
	marks_abandon(source);
	free(source);
}

struct event_source *marks_source_new(const struct source_setup *setup,
				      const struct mark_options *options, uint64_t probe_rules,
				      struct error *err)
{
	static const struct source_ops ops = { .equip = marks_equip,
					       .attach = marks_attach,
					       .watch = marks_watch,
					       .drain = marks_drain,
					       .conclude = marks_conclude,
					       .abandon = marks_abandon,
					       .review = marks_review,
					       .free = free_session };
	struct mark_session *session = malloc(sizeof(*session));

	if (!session) {
		error_set_memory(err);
		return NULL;
	}
	*session = (struct mark_session){
		.source.ops = &ops,
		.setup = setup,
		.probe_rules = probe_rules,
		.shared = SHARED_MEMORY_INIT,
		.block_count = (options->buffer_bytes ?: MARK_DEFAULT_BYTES) / MARK_BLOCK_SIZE
	};
	if (open_session(session, options, err))
		return &session->source;
	free_session(&session->source);
	return NULL;
}
