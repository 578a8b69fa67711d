/*
 * A marker's format and the payload of its hits. The parts are the types, the format, the names,
 * the counters and the three columns of a marks chunk.
 */
#include "reader/trace/marks/render.h"
#include "tests/fuzz/fuzz.h"

#define EVENT 1
/* A width can make each hit's text long, and that is what the format asks for. */
#define MOST_RENDERED 8

static void render(const struct renderer *renderer, const struct mark *mark)
{
	AUTO(buffer_free) struct buffer text = {};
	struct json json = { .out = fuzz_out };

	renderer_text(renderer, mark, &text);
	renderer_counters(renderer, mark, &text);
	INSIST(!text.failed && strlen(buffer_text(&text)) == text.len);
	json_object(&json, NULL);
	renderer_json(renderer, mark, &json, &text);
	json_end_object(&json);
	INSIST(!json.depth);
}

static void decode(const struct renderer *renderer, const char *types, struct cursor in,
		   struct arena *arena)
{
	AUTO(buffer_free) struct buffer payload = {};
	struct cursor heads = fuzz_part(&in), times = fuzz_part(&in);
	struct strings by_event = { .at = (const char *[]){ NULL, types }, .len = EVENT + 1 };
	AUTO_FREE void *copy = NULL;
	struct mark_decoder decoder;
	struct error err;
	struct mark mark;

	buffer_uint(&payload, heads.left);
	buffer_uint(&payload, times.left);
	buffer_uint(&payload, in.left);
	buffer_bytes(&payload, heads.at, heads.left);
	buffer_bytes(&payload, times.at, times.left);
	buffer_bytes(&payload, in.at, in.left);
	copy = fuzz_copy(cursor_over(payload.at, payload.len));
	INSIST(marks_open(&decoder, cursor_over(copy, payload.len), &by_event, arena, &err));
	for (size_t i = 0; marks_remain(&decoder) && marks_decode(&decoder, &mark, &err); i++) {
		INSIST(mark.event == EVENT && mark.thread->run <= MAX_RUN);
		if (i < MOST_RENDERED)
			render(renderer, &mark);
	}
}

static void run(struct cursor in)
{
	AUTO(arena_free) struct arena arena = {};
	AUTO_FREE char *types = fuzz_string(fuzz_part(&in));
	AUTO_FREE char *format = fuzz_string(fuzz_part(&in));
	AUTO_FREE char *names = fuzz_string(fuzz_part(&in));
	AUTO_FREE char *counters = fuzz_string(fuzz_part(&in));
	struct marker_record marker = { .event = EVENT,
					.kind = MARKER_PLAIN,
					.format = format,
					.types = types,
					.names = names,
					.counters = counters };
	struct renderer renderer;
	struct error err;

	mark_glob_matches(names, counters);
	if (!mark_types_are_valid(types))
		return;
	INSIST(renderer_prepare(&renderer, &marker, NULL, &arena, &err));
	decode(&renderer, types, in, &arena);
	renderer_free(&renderer);
}

static void sow_one(struct seeds *seeds, const char *types, const char *format, struct cursor body)
{
	struct mark_encoder encoder = {};
	struct mark_batch *batch = marks_begin(&encoder, MARK_BLOCK_SIZE);
	struct buffer seed = {};

	INSIST(batch && batch_put(batch, EVENT, types, 1000, body) &&
	       batch_put(batch, EVENT, types, 2000, body));
	marks_end(&encoder, &(struct thread_record){ .pid = 7, .tid = 8, .comm = "shop" });
	buffer_printf(&seed, "%s" PART "%s" PART "id, total" PART "cycles", types, format);
	for (size_t i = 1; i < ARRAY_SIZE(encoder.parts); i++) {
		put_literal(&seed, PART);
		buffer_bytes(&seed, encoder.parts[i].at, encoder.parts[i].len);
	}
	marks_free(&encoder);
	seed_take(seeds, &seed);
}

#define WORDS(...) cursor_over((uint32_t[]){ __VA_ARGS__ }, sizeof((uint32_t[]){ __VA_ARGS__ }))

static void sow(struct seeds *seeds)
{
	sow_one(seeds, "iIlL", "%hhd %#010x %+lld %p", WORDS(-1, 2, 3, 4, 5, 6));
	sow_one(seeds, "iisi", "%-*.*s: %#m %%", WORDS(9, 2, 3 | MARK_STRING_CUT, 0x636261, 2));
	sow_one(seeds, "dq", "%2$La %1$.3f", WORDS(0, 0x40091eb8, 0, 3, 0xc0000000, 0, 0, 0));
	sow_one(seeds, "IisL", "%lc %5c %S", WORDS(0x20ac, 'a', MARK_STRING_NULL, 1, 0));
}

FUZZ_TARGET("marks", 5000)
