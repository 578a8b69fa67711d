#include "recorder/sources/event.h"

#include <linux/perf_event.h>
#include <stdio.h>

#include "base/io.h"
#include "base/nearest.h"

#define SOFTWARE(name) .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_##name
#define HARDWARE(name) .type = PERF_TYPE_HARDWARE, .config = PERF_COUNT_HW_##name
#define CACHE(cache, result)                                                                       \
	.type = PERF_TYPE_HW_CACHE,                                                                \
	.config = (PERF_COUNT_HW_CACHE_##cache | PERF_COUNT_HW_CACHE_RESULT_##result << 16)

#define PERF_MODIFIERS "ukhIGHpPSDWeb"

static const struct event_kind kinds[] = {
	{ .name = "cpu-clock", SOFTWARE(CPU_CLOCK), .counts_time = true },
	{ .name = "task-clock", SOFTWARE(TASK_CLOCK), .counts_time = true },
	{ .name = "page-faults", .alias = "faults", SOFTWARE(PAGE_FAULTS) },
	{ .name = "minor-faults", SOFTWARE(PAGE_FAULTS_MIN) },
	{ .name = "major-faults", SOFTWARE(PAGE_FAULTS_MAJ) },
	{ .name = "alignment-faults", SOFTWARE(ALIGNMENT_FAULTS) },
	{ .name = "emulation-faults", SOFTWARE(EMULATION_FAULTS) },
	{ .name = "context-switches",
	  .alias = "cs",
	  SOFTWARE(CONTEXT_SWITCHES),
	  .is_kernel_only = true },
	{ .name = "cpu-migrations",
	  .alias = "migrations",
	  SOFTWARE(CPU_MIGRATIONS),
	  .is_kernel_only = true },
	{ .name = "cycles", .alias = "cpu-cycles", HARDWARE(CPU_CYCLES) },
	{ .name = "instructions", HARDWARE(INSTRUCTIONS) },
	{ .name = "cache-references", HARDWARE(CACHE_REFERENCES) },
	{ .name = "cache-misses", HARDWARE(CACHE_MISSES) },
	{ .name = "branches", .alias = "branch-instructions", HARDWARE(BRANCH_INSTRUCTIONS) },
	{ .name = "branch-misses", HARDWARE(BRANCH_MISSES) },
	{ .name = "bus-cycles", HARDWARE(BUS_CYCLES) },
	{ .name = "ref-cycles", HARDWARE(REF_CPU_CYCLES) },
	{ .name = "stalled-cycles-frontend",
	  .alias = "idle-cycles-frontend",
	  HARDWARE(STALLED_CYCLES_FRONTEND) },
	{ .name = "stalled-cycles-backend",
	  .alias = "idle-cycles-backend",
	  HARDWARE(STALLED_CYCLES_BACKEND) },
	{ .name = "L1-dcache-loads", CACHE(L1D, ACCESS) },
	{ .name = "L1-dcache-load-misses", CACHE(L1D, MISS) },
	{ .name = "L1-icache-load-misses", CACHE(L1I, MISS) },
	{ .name = "LLC-loads", CACHE(LL, ACCESS) },
	{ .name = "LLC-load-misses", CACHE(LL, MISS) },
	{ .name = "dTLB-loads", CACHE(DTLB, ACCESS) },
	{ .name = "dTLB-load-misses", CACHE(DTLB, MISS) },
	{ .name = "iTLB-load-misses", CACHE(ITLB, MISS) },
};

static const struct event_kind *find_kind(const char *name, struct error *err)
{
	struct nearest nearest = { .typed = name };

	for (const struct event_kind *kind = kinds; kind < kinds + ARRAY_SIZE(kinds); kind++) {
		if (streq(name, kind->name) || (kind->alias && streq(name, kind->alias)))
			return kind;
		nearest_offer(&nearest, kind->name);
	}
	if (nearest.best)
		error_set(err, "no event is called '%s'; did you mean %s?", name, nearest.best);
	else
		error_set(err, "no event is called '%s'; try cpu-clock, page-faults or cycles",
			  name);
	return NULL;
}

static bool parse_event(struct event *event, char *text, struct error *err)
{
	char *modifiers = strrchr(text, ':');

	*event = (struct event){};
	if (modifiers && modifiers[1] && !modifiers[1 + strspn(modifiers + 1, "uk")]) {
		*modifiers++ = '\0';
		event->no_kernel = !strchr(modifiers, 'k');
		event->no_user = !strchr(modifiers, 'u');
	}
	event->kind = find_kind(text, err);
	if (!event->kind)
		return false;
	snprintf(event->name, sizeof(event->name), "%s%s%s", event->kind->name,
		 event->no_kernel ? ":u" : "", event->no_user ? ":k" : "");
	return true;
}

static bool add_rule(struct events *events, const char *glob, uint32_t actions, struct error *err)
{
	struct mark_rule *rule = &events->rules[events->rule_count];
	const char *colon = strchr(glob, ':');

	if (!colon || colon == glob || !colon[1] || strpbrk(colon + 1, ":/, ") || *glob == '%')
		return fail(err, "'%s' is not a marker's PROVIDER:NAME", glob);
	if (strlen(glob) >= sizeof(rule->glob))
		return fail(err, "a marker's name may have at most %zu bytes",
			    sizeof(rule->glob) - 1);
	for (const struct mark_rule *other = events->rules; other < rule; other++)
		if (streq(other->glob, glob) && actions &&
		    (other->actions ^ actions) == (MARK_STARTS | MARK_STOPS))
			return fail(err, "%s cannot both start and stop the recording", glob);

	*rule = (struct mark_rule){ .actions = actions };
	memcpy(rule->glob, glob, strlen(glob));
	events->rule_count++;
	return true;
}

static bool add_counter(struct mark_rule *rule, const char *name, struct error *err)
{
	const struct event_kind *kind = find_kind(name, err);

	if (!kind)
		return false;
	for (size_t i = 0; i < rule->counter_count; i++)
		if (rule->counters[i].type == kind->type &&
		    rule->counters[i].config == kind->config)
			return fail(err, "the counter %s is named twice", kind->name);
	if (rule->counter_count == MARK_MAX_COUNTERS)
		return fail(err, "a marker can read at most %d counters", MARK_MAX_COUNTERS);
	rule->counters[rule->counter_count++] =
		(struct mark_counter){ .type = kind->type, .config = kind->config };
	return true;
}

/* After "read=", further names are further counters. */
static bool parse_marker(struct events *events, char *text, uint32_t actions, struct error *err)
{
	struct mark_rule *rule = &events->rules[events->rule_count];

	/* Otherwise the events after it in a list would be taken for counters. */
	if (strchr(text, '/') && (!ends_with(text, "/") || strchr(text, '/') == strrchr(text, '/')))
		return fail(err, "the actions in '%s' must end with a slash", text);
	if (!add_rule(events, strsep(&text, "/"), actions, err))
		return false;
	for (const char *term; (term = strsep(&text, "/,"));) {
		bool is_read = starts_with(term, "read=");

		if (streq(term, "stack"))
			rule->actions |= MARK_TAKES_STACK;
		else if (*term && !is_read && !rule->counter_count)
			return fail(err, "a marker can do 'stack' and 'read=COUNTER', not '%s'",
				    term);
		else if (*term && !add_counter(rule, term + (is_read ? strlen("read=") : 0), err))
			return false;
	}
	return true;
}

bool events_add_marker(struct events *events, const char *glob, uint32_t actions, struct error *err)
{
	struct probe_request *request = &events->requests[events->request_count];
	const struct mark_rule *rule = &events->rules[events->rule_count];
	struct path text = path_printf("%s", glob);

	if (events->request_count == MARK_MAX_RULES)
		return fail(err, "at most %d markers can be named; use * to name many",
			    MARK_MAX_RULES);
	if (probe_request_is_explicit(glob)) {
		if (!probe_request_parse(request, text.text, err))
			return false;
		request->actions |= actions;
	} else {
		if (!parse_marker(events, text.text, actions, err))
			return false;
		*request = (struct probe_request){ .kind = PROBE_SDT,
						   .actions = rule->actions,
						   .rule = (int)(rule - events->rules) };
		memcpy(request->text, rule->glob, sizeof(rule->glob));
	}
	events->request_count++;
	return true;
}

/*
 * A provider may be called "migrations". But an event with one of perf's modifiers, as in
 * "cycles:pp", is no marker, and nor is a misspelt one with ours, as in "cylces:u".
 */
static bool is_marker(const char *text)
{
	size_t len = strcspn(text, ":");
	const char *name = text + len + 1;
	struct error ignored;

	if (!text[len])
		return false;
	if (find_kind(path_printf("%.*s", (int)len, text).text, &ignored))
		return !memchr(text, '-', len) && strspn(name, PERF_MODIFIERS) < strcspn(name, "/");
	return name[strspn(name, "uk")] || !*name || strpbrk(text, "*?");
}

static bool add_event(struct events *events, char *text, struct error *err)
{
	struct event event;

	if (!parse_event(&event, text, err))
		return false;
	vec_each (earlier, events)
		if (streq(earlier->name, event.name))
			return fail(err, "the event %s is named twice", event.name);
	return vec_push(events, event) || fail_memory(err);
}

/* A comma between a marker's slashes, or in a probe's brackets, does not separate events. */
static char *take_item(char **rest)
{
	char *item = *rest, *end = item;

	bool is_probe = probe_request_is_explicit(item);

	for (size_t depth = 0; *end && (*end != ',' || depth); end++) {
		if (!is_probe)
			depth = *end == '/' ? end[1] != ',' : depth;
		else if (*end == '(' || *end == '<')
			depth++;
		else if (*end == ')' || *end == '>')
			depth -= depth > 0;
	}
	*rest = *end ? end + 1 : NULL;
	*end = '\0';
	return item;
}

bool events_parse(struct events *events, const char *list, struct error *err)
{
	AUTO(buffer_free) struct buffer copy = {};

	buffer_bytes(&copy, list, strlen(list) + 1);
	if (copy.failed)
		return fail_memory(err);
	for (char *rest = (char *)copy.at; rest;) {
		char *item = take_item(&rest);

		if (!(probe_request_is_explicit(item) || is_marker(item) ?
			      events_add_marker(events, item, 0, err) :
			      add_event(events, item, err)))
			return false;
	}
	return true;
}

bool events_have_action(const struct events *events, uint32_t actions)
{
	for (size_t i = 0; i < events->request_count; i++)
		if (events->requests[i].actions & actions)
			return true;
	return false;
}

const char *counter_name(struct mark_counter counter)
{
	for (const struct event_kind *kind = kinds; kind < kinds + ARRAY_SIZE(kinds); kind++)
		if (kind->type == counter.type && kind->config == counter.config)
			return kind->name;
	return "unknown";
}

const struct event_kind *event_kind_at(size_t index)
{
	return index < ARRAY_SIZE(kinds) ? &kinds[index] : NULL;
}
