/*
 * The back end of tests/support/trace_builder.py: hands what it reads from standard input to the
 * product's writer, which puts a trace on standard output. The input is a list of items, each a
 * `uint` for its kind and a `blob`, in the primitive types of spec/container.md.
 */
#include <fcntl.h>
#include <stdio.h>

#include "base/io.h"
#include "dso/elf/hash.h"
#include "dso/store/provenance.h"
#include "format/writer.h"

#define READ_SIZE 65536
/* What the time and the id of a hit can take beside its fields. */
#define HIT_HEAD_SIZE 16

enum item_kind {
	ITEM_RECORD, /* as in a trace */
	ITEM_BINARY, /* a file's path, and an object record that is to get the file's identity */
	ITEM_SYMBOL, /* object, start, length, and each place with all its fields */
	ITEM_SAMPLE, /* thread, event, time, weight, cpu, end, attributes, frames: tag and offset */
	ITEM_MARK,   /* thread, event, time, types, and the fields as they lie in marker memory */
	ITEM_FLUSH,
	ITEM_FINISH,
	ITEM_CHECKPOINT, /* time */
	ITEM_CAUSE,	 /* a record of a waker or a lock, for the next sample */
};

struct trace_output {
	struct writer *writer;
	struct arena arena;
	struct record waker, lock; /* of type 0 if the next sample has none */
};

static const char *next_string(struct trace_output *out, struct cursor *in)
{
	const char *string = string_decode(in, &out->arena);

	if (!string)
		abort();
	return string;
}

static struct thread_record next_thread(struct trace_output *out, struct cursor *in)
{
	struct thread_record thread = { .comm = next_string(out, in) };

	thread.pid = cursor_uint(in);
	thread.tid = cursor_uint(in);
	thread.run = cursor_uint(in);
	thread.command = next_string(out, in);
	return thread;
}

static bool put_record(struct trace_output *out, struct cursor *in, struct error *err)
{
	struct record record;

	return record_decode(in, &out->arena, &record, err) &&
	       writer_record(out->writer, &record, err);
}

static bool put_binary(struct trace_output *out, struct cursor *in, struct error *err)
{
	const char *path = next_string(out, in);
	AUTO(close_fd) int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct elf_file file;
	struct record record;
	bool done;

	if (!record_decode(in, &out->arena, &record, err))
		return false;
	if (fd < 0 || !hash_file(fd, &record.object.identity.cookies))
		return fail(err, "%s: %m", path);
	if (!elf_file_open(&file, fd, err))
		return false;
	record.object.loads = file.loads;
	done = writer_record(out->writer, &record, err);
	elf_file_close(&file);
	return done;
}

static bool put_symbol(struct trace_output *out, struct cursor *in, struct error *err)
{
	struct place places[16];
	struct symbol symbol = { .object = cursor_uint(in), .places = places };

	symbol.range.start = cursor_uint(in);
	symbol.range.end = symbol.range.start + cursor_uint(in);
	while (in->left && symbol.depth < ARRAY_SIZE(places)) {
		struct place *place = &places[symbol.depth++];

		*place = (struct place){ .function = next_string(out, in) };
		place->unit = next_string(out, in);
		place->file = next_string(out, in);
		place->line = cursor_uint(in);
		place->entry = cursor_uint(in);
	}
	return writer_symbol(out->writer, &symbol, err);
}

static bool put_cause(struct trace_output *out, struct cursor *in, struct error *err)
{
	struct record record;

	if (!record_decode(in, &out->arena, &record, err))
		return false;
	*(record.type == RECORD_WAKER ? &out->waker : &out->lock) = record;
	return true;
}

static bool put_sample(struct trace_output *out, struct cursor *in, struct error *err)
{
	static struct frame frames[MAX_STACK_DEPTH];
	struct thread_record thread = next_thread(out, in);
	struct sample sample = { .event = cursor_uint(in), .thread = &thread, .frames = frames };

	sample.time = cursor_uint(in);
	sample.weight = cursor_uint(in);
	sample.cpu = cursor_uint(in);
	sample.end = cursor_uint(in);
	for (uint64_t count = cursor_uint(in); count; count--) {
		enum attribute kind = cursor_uint(in);

		attributes_put(&sample.attributes, kind, cursor_uint(in));
	}
	while (in->left && sample.depth < ARRAY_SIZE(frames)) {
		uint64_t tag = cursor_uint(in);

		frames[sample.depth++] = (struct frame){ .object = tag >> 1,
							 .exact = tag & 1,
							 .offset = cursor_uint(in) };
	}
	sample.waker = out->waker.type ? &out->waker.waker : NULL;
	sample.lock = out->lock.type ? &out->lock.lock : NULL;
	out->waker.type = out->lock.type = 0;
	return writer_sample(out->writer, &sample, err);
}

static bool put_mark(struct trace_output *out, struct cursor *in, struct error *err)
{
	struct thread_record thread = next_thread(out, in);
	uint32_t event = cursor_uint(in);
	uint64_t time = cursor_uint(in);
	const char *types = next_string(out, in);
	struct cursor fields = cursor_take(in, in->left);
	struct mark_encoder *marks = writer_marks(out->writer, err);
	struct mark_batch *batch = marks ? marks_begin(marks, HIT_HEAD_SIZE + fields.left) : NULL;

	if (!batch)
		return fail_memory(err);
	if (!batch_put(batch, event, types, time, fields))
		return fail(err, "a hit does not fit the types '%s'", types);
	marks_end(marks, &thread);
	return true;
}

static bool put_item(struct trace_output *out, uint64_t kind, struct cursor *in, struct error *err)
{
	switch (kind) {
	case ITEM_RECORD:
		return put_record(out, in, err);
	case ITEM_BINARY:
		return put_binary(out, in, err);
	case ITEM_SYMBOL:
		return put_symbol(out, in, err);
	case ITEM_SAMPLE:
		return put_sample(out, in, err);
	case ITEM_CAUSE:
		return put_cause(out, in, err);
	case ITEM_MARK:
		return put_mark(out, in, err);
	case ITEM_FLUSH:
		return writer_flush(out->writer, err);
	case ITEM_CHECKPOINT:
		return writer_checkpoint(out->writer, cursor_uint(in), err);
	case ITEM_FINISH:
		return writer_finish(out->writer, err);
	}
	return fail(err, "an item is of no known kind");
}

static bool write_trace(struct trace_output *out, struct error *err)
{
	AUTO(buffer_free) struct buffer input = {};
	struct cursor items;

	while (!feof(stdin)) {
		uint8_t *room = buffer_room(&input, READ_SIZE);

		if (!room || ferror(stdin))
			return fail(err, "standard input: %m");
		input.len += fread(room, 1, READ_SIZE, stdin);
	}
	for (items = cursor_over(input.at, input.len); items.left;) {
		uint64_t kind = cursor_uint(&items);
		struct cursor item = cursor_blob(&items);

		if (!put_item(out, kind, &item, err))
			return false;
		if (item.overran || item.left)
			return fail(err, "an item is malformed");
	}
	return true;
}

int main(void)
{
	struct trace_output out = { .writer = writer_new(STDOUT_FILENO, COMPRESS_QUICK) };
	struct error err = { .text = "out of memory" };
	bool done = out.writer && write_trace(&out, &err);

	/* As of a recording: the sources of its binaries may be read. */
	trace_mark_as_local(STDOUT_FILENO);
	writer_free(out.writer);
	arena_free(&out.arena);
	if (!done)
		fprintf(stderr, "write_trace: %s\n", err.text);
	return !done;
}
