#include "tests/unit/dump.h"

#include "base/io.h"

static struct json *begin_item(struct json *json, const char *item)
{
	json_object(json, NULL);
	json_string(json, "item", item);
	return json;
}

static void dump_span(struct json *json, struct time_span span)
{
	json_uint(json, "first", span.first);
	json_uint(json, "last", span.last);
}

static bool dump_chunk(void *context, const struct chunk_header *header, struct error *err)
{
	struct json *json = begin_item(context, "chunk");

	(void)err;
	json_uint(json, "type", header->type);
	json_uint(json, "flags", header->flags);
	json_uint(json, "codec", header->codec);
	json_uint(json, "sequence", header->sequence);
	json_uint(json, "segment", header->segment);
	dump_span(json, header->span);
	json_end_object(json);
	return true;
}

static bool dump_record(void *context, const struct record *record, struct error *err)
{
	struct json *json = begin_item(context, record_name(record->type));

	(void)err;
	if (record_is_timed(record))
		json_uint(json, "time", record->time);
	record_json(json, record);
	json_end_object(json);
	return true;
}

static bool dump_sample(void *context, const struct sample *sample, struct error *err)
{
	struct json *json = begin_item(context, "sample");

	(void)err;
	json_uint(json, "time", sample->time);
	json_uint(json, "event", sample->event);
	json_uint(json, "thread", sample->thread->id);
	json_uint(json, "cpu", sample->cpu);
	json_uint(json, "weight", sample->weight);
	json_uint(json, "end", sample->end);
	attributes_json(json, &sample->attributes);
	frames_json(json, "stack",
		    &(struct stack_record){ .frames = sample->frames, .depth = sample->depth });
	json_end_object(json);
	return true;
}

static void dump_bytes(struct json *json, struct cursor bytes)
{
	AUTO(buffer_free) struct buffer text = {};

	while (bytes.left) {
		uint8_t byte = cursor_u8(&bytes);

		buffer_printf(&text, byte ? "%c" : "\\x%02x", byte);
	}
	json_string(json, NULL, buffer_text(&text));
}

static void dump_value(struct json *json, char type, union mark_value value)
{
	if (type == TYPE_STRING && value.text.is_null) {
		json_null(json, NULL);
	} else if (type == TYPE_STRING) {
		json_array(json, NULL);
		dump_bytes(json, cursor_over(value.text.at, value.text.len));
		json_bool(json, NULL, value.text.is_cut);
		json_end_array(json);
	} else if (type == TYPE_DOUBLE || type == TYPE_WIDE) {
		json_string(json, NULL,
			    path_printf("%a", type == TYPE_WIDE ? (double)value.wide : value.real)
				    .text);
	} else if (type == TYPE_INT32 || type == TYPE_INT64) {
		json_sint(json, NULL, sign_extend(value.integer, type == TYPE_INT32 ? 32 : 64));
	} else {
		json_uint(json, NULL,
			  type == TYPE_UINT32 ? (uint32_t)value.integer : value.integer);
	}
}

static bool dump_mark(void *context, const struct mark *mark, struct error *err)
{
	struct json *json = begin_item(context, "mark");

	(void)err;
	json_uint(json, "time", mark->time);
	json_uint(json, "event", mark->event);
	json_uint(json, "pid", mark->thread->pid);
	json_uint(json, "tid", mark->thread->tid);
	json_uint(json, "run", mark->thread->run);
	json_string(json, "comm", mark->thread->comm);
	json_array(json, "values");
	for (size_t i = 0; mark->types[i]; i++)
		dump_value(json, mark->types[i], mark->values[i]);
	json_end_array(json);
	json_end_object(json);
	return true;
}

static bool dump_symbol(void *context, const struct symbol *symbol, struct error *err)
{
	struct json *json = begin_item(context, "symbol");

	(void)err;
	json_uint(json, "object", symbol->object);
	json_uint(json, "start", symbol->range.start);
	json_uint(json, "end", symbol->range.end);
	json_array(json, "places");
	for (const struct place *at = symbol->places; at < symbol->places + symbol->depth; at++) {
		json_object(json, NULL);
		json_string(json, "function", at->function);
		json_string(json, "unit", at->unit);
		json_string(json, "file", at->file);
		json_uint(json, "line", at->line);
		json_uint(json, "entry", at->entry);
		json_end_object(json);
	}
	json_end_array(json);
	json_end_object(json);
	return true;
}

static bool dump_damage(void *context, const struct damage *damage, struct error *err)
{
	struct json *json = begin_item(context, "damage");

	(void)err;
	dump_span(json, damage->span);
	json_string(json, "message", damage->cause);
	json_end_object(json);
	return true;
}

struct visitor dump_visitor(struct json *json)
{
	return (struct visitor){
		.context = json,
		.chunk = dump_chunk,
		.record = dump_record,
		.sample = dump_sample,
		.symbol = dump_symbol,
		.damage = dump_damage,
		.mark = dump_mark,
	};
}

void dump_trace(int fd, FILE *out)
{
	struct json json = { .out = out, .line_depth = 2 };
	struct visitor visitor = dump_visitor(&json);
	struct decoded result;
	struct error err;
	bool read;

	json_object(&json, NULL);
	json_array(&json, "items");
	read = decode_trace(cursor_over(NULL, 0), fd, &visitor, &result, &err);
	json_end_array(&json);
	if (read) {
		json_uint(&json, "version", result.version);
		json_uint(&json, "segments", result.segments);
		json_bool(&json, "finished", result.finished);
	} else {
		json_string(&json, "error", err.text);
	}
	json_end_object(&json);
}
