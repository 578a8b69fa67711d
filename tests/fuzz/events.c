/* What is typed on the command line: events, probes, filters, keys and amounts. */
#include "base/units.h"
#include "probe/site.h"
#include "reader/profile/keys.h"
#include "recorder/sources/event.h"
#include "tests/fuzz/fuzz.h"

static void check_events(const struct events *events)
{
	INSIST(events->rule_count <= MARK_MAX_RULES && events->request_count <= MARK_MAX_RULES);
	vec_each (event, events)
		INSIST(event->kind && memchr(event->name, 0, sizeof(event->name)));
	for (size_t i = 0; i < events->rule_count; i++) {
		const struct mark_rule *rule = &events->rules[i];

		INSIST(memchr(rule->glob, 0, sizeof(rule->glob)));
		INSIST(rule->counter_count <= MARK_MAX_COUNTERS);
		for (size_t k = 0; k < rule->counter_count; k++)
			fuzz_touch_string(counter_name(rule->counters[k]));
	}
	for (size_t i = 0; i < events->request_count; i++) {
		const struct probe_request *request = &events->requests[i];

		INSIST(memchr(request->text, 0, sizeof(request->text)));
		INSIST(request->rule < (int)events->rule_count);
	}
}

static void parse_others(const char *text)
{
	AUTO(filter_free) struct filter filter = {};
	AUTO(arena_free) struct arena arena = {};
	struct probe_site site = { .kind = PROBE_SDT,
				   .provider = "shop",
				   .name = "order",
				   .path = "/opt/shop",
				   .arguments = "" };
	struct sort_keys keys = {};
	struct probe_query query;
	struct error err;
	uint64_t number;
	double percent;

	if (probe_query_parse(&query, text, &arena, &err))
		probe_query_matches(&query, &site);
	number_list_parse(&filter.cpus, text, &err);
	filter_parse_time(&filter, text, &err);
	sort_keys_parse(&keys, text, &err);
	parse_count(text, &number);
	parse_size(text, &number);
	parse_duration(text, &number);
	parse_percent(text, &percent);
}

/* Each part is one option. */
static void run(struct cursor in)
{
	static struct events events;
	bool is_parsed = true;

	events = (struct events){};
	for (unsigned i = 0; in.left && is_parsed; i++) {
		AUTO_FREE char *text = fuzz_string(fuzz_part(&in));
		struct error err = { .text = "" };

		is_parsed = i % 2 ? events_add_marker(&events, text, MARK_STARTS, &err) :
				    events_parse(&events, text, &err);
		INSIST(is_parsed || *err.text);
		parse_others(text);
	}
	if (is_parsed)
		check_events(&events);
	vec_free(&events);
}

static void sow(struct seeds *seeds)
{
	seed_literal(seeds, "cpu-clock,page-faults:u,cs:k,shop:order/stack,read=cycles+faults/");
	seed_literal(seeds, "shop:*/start/,shop:done/stop/" PART "shop:begin" PART "cycles:uk");
	seed_literal(seeds, "%libc:setjmp@/lib/libc.so.6#0123abcd,sdt_python:line(str,int,float)");
	seed_literal(seeds, "uprobe:/bin/sh:main+0x10/stack/,uretprobe:libc.so.6:f(int, char)");
	seed_literal(seeds, "kprobe:vfs_read,kretprobe:ext4:ext4_sync,sched:sched_switch");
	seed_literal(seeds, "1,4-7" PART "1.5s,200ms" PART "comm,symbol" PART "10MiB" PART "5%");
}

FUZZ_TARGET("events", 20000)
