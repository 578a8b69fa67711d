/*
 * The code cache, which is made of blobs: compiled methods, stubs and the interpreter. Each that is
 * hit is copied, so that it can be read without a system call, and after the process has ended.
 */
#pragma once

#include "base/arena.h"
#include "recorder/runtimes/jvm/unloading.h"

#define INTERPRETER_NAME "Interpreter"

enum blob_kind {
	BLOB_STUBS,
	BLOB_ADAPTERS,
	BLOB_INTERPRETER,
	BLOB_METHOD,
};

struct jvm_blob {
	struct range range;
	enum blob_kind kind;
	char name[64];
	uint8_t *copy;
	/* Of the copy. CODE_BEFORE and CODE_AFTER more bytes can be read around it. */
	struct cursor code;
	uint64_t code_address;
	uint32_t frame_size;	 /* with the return address */
	uint32_t frame_complete; /* the offset in the code where its prologue ends */
	struct jvm_sighting first;
	uint64_t checked_at;
	bool is_gone;

	/* For a method. */
	uint64_t method;
	uint64_t stubs; /* the address where its own code ends */
	uint32_t
		original_pc; /* where in its frame the return address goes when it is deoptimized */
	struct cursor descriptors, scopes, metadata;
};

/* All but the first two start as zeroes. */
struct jvm_blobs {
	const struct jvm *vm;
	const struct jvm_unloading *unloading;
	VEC(struct placed_blob) placed;
	struct arena arena;
	size_t size; /* of the copies */
};

/* The heap that has that address, or NULL. */
const struct jvm_heap *jvm_heap_at(const struct jvm *vm, uint64_t address);
/* The blob whose code has that address; NULL if none can be read. It lasts until the next clear. */
struct jvm_blob *jvm_blobs_find(struct jvm_blobs *blobs, uint64_t address, uint64_t time);
void jvm_blobs_clear(struct jvm_blobs *blobs);

/* False if by that time its memory may have been put to other use. */
bool jvm_blob_holds(const struct jvm_blobs *blobs, struct jvm_blob *blob, uint64_t time);
/* Stubs are added to their blobs as they are needed. This copies anew those near an address. */
void jvm_blob_refresh(const struct jvm *vm, struct jvm_blob *blob, uint64_t address);

/* A method that is active at some place in a compiled one. */
struct jvm_scope {
	uint64_t method;
	int32_t bytecode;
	uint32_t caller; /* the offset of the scope that it is inlined in, or 0 */
};

/*
 * The offset of the innermost scope at an offset in a method's code; 0 if there is none. With
 * `or_next`, that of the first place from there on that has one.
 */
uint32_t jvm_blob_scope_at(const struct jvm *vm, const struct jvm_blob *blob, uint64_t offset,
			   bool or_next);
struct jvm_scope jvm_blob_scope(const struct jvm *vm, const struct jvm_blob *blob, uint32_t offset);
