/*
 * Traces in memory, for the tests and the vectors: written by the writer, put together by hand, or
 * altered afterwards. A failure here is a mistake in the caller, and aborts.
 */
#pragma once

#include "format/chunk.h"
#include "format/writer.h"

/* A string literal as a pointer and a size. */
#define BYTES(literal) literal, sizeof(literal) - 1
/* The same for a field, in a struct that has its `size` too. */
#define SIZED(literal) (literal), .size = sizeof(literal) - 1

struct forge {
	int fd;
	struct writer *writer;
};

struct forge forge_start(enum compression compression);
void forge_record(struct forge *forge, struct record record);
void forge_sample(struct forge *forge, struct sample sample);
void forge_symbol(struct forge *forge, struct symbol symbol);
/* States an event and its marker. */
void forge_marker(struct forge *forge, const char *name, struct marker_record marker);

/* The body is as in marker memory: 32-bit words in this machine's byte order. */
struct forged_hit {
	uint64_t time;
	uint32_t event;
	const char *types;
	const void *body;
	size_t size;
};

void forge_batch(struct forge *forge, struct thread_record thread, const struct forged_hit *hits,
		 size_t count);
void forge_flush(struct forge *forge);
/* Closes the trace with its index, and returns its bytes. */
struct buffer forge_finish(struct forge *forge);

/* Appends a chunk, filling in the sizes and checksums. */
void forge_chunk(struct buffer *trace, struct chunk_header header, const void *payload,
		 size_t size);
/* Appends the index of a trace that has one segment and no times. */
void forge_index(struct buffer *trace, uint32_t sequence);
/* Where the nth chunk starts, counted from 0. */
size_t forge_offset(const struct buffer *trace, size_t nth);
struct chunk_header forge_header(const struct buffer *trace, size_t offset);
/* Replaces the header at `offset`, and makes both of its checksums right. */
void forge_rewrite(struct buffer *trace, size_t offset, struct chunk_header header);
void forge_versions(struct buffer *trace, unsigned written, unsigned needed);
void forge_remove(struct buffer *trace, size_t start, size_t end);
/* A descriptor from which the bytes can be read. */
int forge_open(const void *bytes, size_t size);
