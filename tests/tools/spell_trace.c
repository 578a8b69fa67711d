/*
 * Writes the trace that its input spells out, for tests that need exact times or other machines:
 *
 *   host NAME TIME REALTIME            event ID PERIOD FLAGS NAME
 *   build BUILD-ID [kernel]            caveat EVENT TEXT
 *   start RUN TIME                     end RUN TIME USER SYSTEM
 *   usage RUN TIME CPU STOLEN          lost TIME COUNT
 *   sample EVENT RUN PID TIME WEIGHT OUTER;...;INNER
 *   flush                              stop (which leaves it unfinished)
 */
#include <stdio.h>
#include <xxhash.h>

#include "format/writer.h"

#define APP 1
#define MOST_FRAMES 16

static char *word(char **rest)
{
	return strsep(rest, " ") ?: "";
}

static uint64_t number(char **rest)
{
	return strtoull(word(rest), NULL, 10);
}

static bool spell_sample(struct writer *writer, char *rest, struct error *err)
{
	struct thread_record thread = { .comm = "app" };
	struct frame frames[MOST_FRAMES];
	struct sample sample = { .event = number(&rest), .thread = &thread, .frames = frames };

	thread.run = number(&rest);
	thread.pid = thread.tid = number(&rest);
	sample.time = number(&rest);
	sample.weight = number(&rest);
	while (rest && sample.depth < MOST_FRAMES) {
		struct place place = { .function = strsep(&rest, ";"), .unit = "", .file = "" };
		uint64_t offset = XXH32(place.function, strlen(place.function), 0);

		frames[sample.depth++] =
			(struct frame){ .offset = offset, .object = APP, .exact = true };
		if (!writer_symbol(
			    writer,
			    &(struct symbol){ .range = { .start = offset, .end = offset + 1 },
					      .object = APP,
					      .places = &place,
					      .depth = 1 },
			    err))
			return false;
	}
	return writer_sample(writer, &sample, err);
}

static bool spell_record(struct writer *writer, const char *verb, char *rest, struct error *err)
{
	struct record record = {};

	if (streq(verb, "host")) {
		record = (struct record){
			.type = RECORD_HOST,
			.host = { .name = word(&rest), .kernel = "6.1", .cpus = 1 }
		};
		if (!writer_record(writer, &record, err))
			return false;
		record = (struct record){ .type = RECORD_CLOCK,
					  .clock = { .name = "monotonic", .time = number(&rest) } };
		record.clock.realtime_ns = (int64_t)number(&rest);
	} else if (streq(verb, "event")) {
		record = (struct record){ .type = RECORD_EVENT,
					  .event = { .id = number(&rest),
						     .unit = UNIT_NS,
						     .call_graph = CALL_GRAPH_DWARF } };
		record.event.period = number(&rest);
		record.event.flags = number(&rest);
		record.event.name = rest;
	} else if (streq(verb, "build")) {
		record = (struct record){ .type = RECORD_OBJECT,
					  .object = { .id = APP,
						      .kind = OBJECT_FILE,
						      .flags = OBJECT_EMBEDDED,
						      .path = "/app" } };
		cookie_parse(word(&rest), &record.object.identity.cookies.build_id);
		if (rest)
			record.object.kind = OBJECT_KERNEL;
	} else if (streq(verb, "caveat")) {
		record = (struct record){ .type = RECORD_CAVEAT,
					  .caveat = { .event = word(&rest) } };
		record.caveat.text = rest;
	} else if (streq(verb, "usage")) {
		record.type = RECORD_USAGE;
		record.usage.run = number(&rest);
		record.time = number(&rest);
		record.usage.cpu_ns = number(&rest);
		record.usage.stolen_ns = number(&rest);
	} else if (streq(verb, "lost")) {
		record.type = RECORD_LOSS;
		record.time = number(&rest);
		record.loss.count = number(&rest);
	} else if (streq(verb, "start") || streq(verb, "end")) {
		record.type = streq(verb, "start") ? RECORD_RUN_START : RECORD_RUN_END;
		record.run.run = number(&rest);
		record.time = number(&rest);
		record.run.user_ns = number(&rest);
		record.run.system_ns = number(&rest);
	}
	return writer_record(writer, &record, err);
}

static bool spell(struct writer *writer, struct error *err)
{
	char line[1024];

	while (fgets(line, sizeof(line), stdin)) {
		char *rest = line;
		const char *verb;

		line[strcspn(line, "\n")] = '\0';
		verb = word(&rest);
		if (streq(verb, "stop"))
			return writer_flush(writer, err);
		if (!(streq(verb, "flush")  ? writer_flush(writer, err) :
		      streq(verb, "sample") ? spell_sample(writer, rest, err) :
					      spell_record(writer, verb, rest, err)))
			return false;
	}
	return writer_finish(writer, err);
}

int main(void)
{
	struct writer *writer = writer_new(STDOUT_FILENO, COMPRESS_NONE);
	struct error err = { .text = "out of memory" };
	bool done = writer && spell(writer, &err);

	writer_free(writer);
	if (!done)
		fprintf(stderr, "spell_trace: %s\n", err.text);
	return !done;
}
