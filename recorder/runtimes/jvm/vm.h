/*
 * A HotSpot virtual machine, seen from outside. libjvm.so exports tables for debuggers, which say
 * where its variables are and how its types are laid out, so no version's offsets are written here.
 * All that is read may be anything, or may have changed since the last read.
 */
#pragma once

#include "base/cursor.h"
#include "base/range.h"
#include "base/vec.h"

#define JVM_LIBRARY "libjvm.so"
#define JVM_PAGE 4096
#define JVM_KEPT_PAGES 127
/* What was last seen longer ago than this is not believed of a process that has ended. */
#define JVM_AFTERLIFE_NS (2 * NS_PER_SECOND)

/* Members, static variables and sizes of types. vm.c has their names in HotSpot. */
enum jvm_field {
	/* Every version has these. */
	ARRAY_DATA,
	ARRAY_LENGTH,
	BLOB_FRAME_COMPLETE,
	BLOB_FRAME_SIZE,
	BLOB_DATA,
	BLOB_NAME,
	BLOB_SIZE,
	BLOCK_IS_USED,
	CALL_STUB_RETURN,
	CLASS_NAME,
	CODELET_DESCRIPTION,
	CODELET_SIZE,
	COLLECTED_HEAP,
	COLLECTIONS,
	CONST_CODE_SIZE,
	CONST_FLAGS,
	CONST_NAME,
	CONST_POOL,
	CONST_SIGNATURE,
	CONST_SIZE,
	DESC_PC,
	DESC_SCOPE,
	FLAG_ADDRESS,
	FLAG_COUNT,
	FLAG_NAME,
	FLAG_TABLE,
	HEAP_MEMORY,
	HEAP_SEGMENT_BITS,
	HEAP_SEGMENT_MAP,
	INTERPRETER_QUEUE,
	METHOD_CONST,
	NMETHOD_DESCS,
	NMETHOD_ID,
	NMETHOD_METHOD,
	NMETHOD_ORIGINAL_PC,
	NMETHOD_STUBS,
	POOL_CLASS,
	POOL_LENGTH,
	QUEUE_BUFFER,
	QUEUE_END,
	SIZE_OF_BLOCK,
	SIZE_OF_CODELET,
	SIZE_OF_CONST,
	SIZE_OF_DESC,
	SIZE_OF_FLAG,
	SIZE_OF_NMETHOD,
	SIZE_OF_POOL,
	SPACE_END,
	SPACE_START,
	SYMBOL_BODY,
	SYMBOL_LENGTH,
	VM_VERSION,
	COMMON_FIELDS,
	/* Which of these there are tells how a version keeps its data. */
	BLOB_CODE_ADDRESS = COMMON_FIELDS,
	BLOB_CODE_OFFSET,
	BLOB_MUTABLE,
	BLOB_MUTABLE_SIZE,
	BLOB_RELOCATION_SIZE,
	CACHE_HEAP,
	CACHE_HEAPS,
	CLASS_SOURCE,
	COUNTERS_END,
	COUNTERS_START,
	NMETHOD_DEPENDENCIES,
	NMETHOD_IMMUTABLE,
	NMETHOD_IMMUTABLE_SIZE,
	NMETHOD_METADATA,
	NMETHOD_SCOPES_ADDRESS,
	NMETHOD_SCOPES_OFFSET,
	POOL_SOURCE,
	ALL_FIELDS,
};

/* A part of the code cache, with a byte for each of its segments that leads to their block. */
struct jvm_heap {
	struct range range;
	uint64_t segment_map;
	unsigned segment_bits;
};

struct jvm {
	uint32_t pid;
	const struct object *library;
	uint64_t base;	  /* of the library */
	unsigned version; /* Java's; 0 while the machine is not open */
	struct jvm_member {
		uint64_t at;   /* an offset, a static variable's address, or a type's size */
		uint8_t width; /* 0 if this version has none */
		bool is_signed;
	} members[ALL_FIELDS];
	VEC(struct jvm_heap) heaps;
	bool keeps_frame_pointers; /* -XX:+PreserveFramePointer */
	bool is_shenandoah;	   /* a collector that does not count its collections */
	bool describes_all_code;   /* -XX:+DebugNonSafepoints */
};

/* Memory that is kept once read, since a system call costs more than a page's bytes. */
struct jvm_pages {
	uint64_t numbers[JVM_KEPT_PAGES]; /* 0 where there is none */
	bool has_news;			  /* one has been read since this was cleared */
	uint8_t bytes[JVM_KEPT_PAGES][JVM_PAGE];
};

enum jvm_status {
	JVM_OPEN,
	JVM_STARTING, /* it has no code cache yet */
	JVM_UNREADABLE,
	JVM_UNKNOWN, /* its tables lack something */
};

/* All but `pid` and `library` start as zeroes. It needs closing whatever the result. */
enum jvm_status jvm_open(struct jvm *vm);
void jvm_close(struct jvm *vm);

static inline bool jvm_has(const struct jvm *vm, enum jvm_field field)
{
	return vm->members[field].width;
}

static inline uint64_t jvm_at(const struct jvm *vm, enum jvm_field field)
{
	return vm->members[field].at;
}

/* False unless all of it could be read. */
bool jvm_read(const struct jvm *vm, uint64_t address, void *to, size_t size);
bool jvm_read_kept(const struct jvm *vm, struct jvm_pages *pages, uint64_t address, void *to,
		   size_t size);
/* A member of the object at that address, or with 0 a static variable. 0 if it cannot be read. */
uint64_t jvm_get(const struct jvm *vm, uint64_t object, enum jvm_field field);
/* The same from a copy of the object. */
uint64_t jvm_get_copied(const struct jvm *vm, struct cursor object, enum jvm_field field);
/* Cut to fit, and empty if it cannot be read. */
void jvm_read_string(const struct jvm *vm, uint64_t address, char *text, size_t size);
/* The address of one that the tables lack, by the library's full symbol table; else 0. */
uint64_t jvm_find_variable(const struct jvm *vm, const char *name);
/* Takes a number as HotSpot's compressed streams have it. */
uint32_t jvm_take_number(const struct jvm *vm, struct cursor *in);

/* The bytes from one offset to another; spoiled unless `all` holds them. */
static inline struct cursor cursor_slice(struct cursor all, uint64_t start, uint64_t end)
{
	cursor_take(&all, start);
	return cursor_take(&all, end - start);
}
