#include "recorder/runtimes/jvm/vm.h"

#include <sys/mman.h>

#include "agent/dynamic.h"
#include "base/buffer.h"
#include "dso/elf/symtab.h"
#include "recorder/core/objects.h"
#include "recorder/process/mapped_file.h"
#include "recorder/process/peek.h"
#include "recorder/process/proc.h"

#define MOST_ENTRIES 8192
#define MOST_HEAPS 8
#define LONGEST_NAME 64
#define LARGEST_TYPE 1024

/* Where versions differ in a name, each is listed. A type alone stands for its size. */
static const char *const field_names[ALL_FIELDS][2] = {
	[ARRAY_DATA] = { "GrowableArray<int>::_data" },
	[ARRAY_LENGTH] = { "GrowableArrayBase::_len", "GenericGrowableArray::_len" },
	[BLOB_CODE_ADDRESS] = { "CodeBlob::_code_begin" },
	[BLOB_CODE_OFFSET] = { "CodeBlob::_code_offset" },
	[BLOB_DATA] = { "CodeBlob::_data_offset" },
	[BLOB_FRAME_COMPLETE] = { "CodeBlob::_frame_complete_offset" },
	[BLOB_FRAME_SIZE] = { "CodeBlob::_frame_size" },
	[BLOB_MUTABLE] = { "CodeBlob::_mutable_data" },
	[BLOB_MUTABLE_SIZE] = { "CodeBlob::_mutable_data_size" },
	[BLOB_NAME] = { "CodeBlob::_name" },
	[BLOB_RELOCATION_SIZE] = { "CodeBlob::_relocation_size" },
	[BLOB_SIZE] = { "CodeBlob::_size" },
	[BLOCK_IS_USED] = { "HeapBlock::Header::_used" },
	[CACHE_HEAP] = { "CodeCache::_heap" },
	[CACHE_HEAPS] = { "CodeCache::_heaps" },
	[CALL_STUB_RETURN] = { "StubRoutines::_call_stub_return_address" },
	[CLASS_NAME] = { "Klass::_name" },
	[CLASS_SOURCE] = { "InstanceKlass::_source_file_name_index" },
	[CODELET_DESCRIPTION] = { "InterpreterCodelet::_description" },
	[CODELET_SIZE] = { "InterpreterCodelet::_size" },
	[COLLECTED_HEAP] = { "Universe::_collectedHeap" },
	[COLLECTIONS] = { "CollectedHeap::_total_collections" },
	[CONST_CODE_SIZE] = { "ConstMethod::_code_size" },
	[CONST_FLAGS] = { "ConstMethod::_flags", "ConstMethod::_flags._flags" },
	[CONST_NAME] = { "ConstMethod::_name_index" },
	[CONST_POOL] = { "ConstMethod::_constants" },
	[CONST_SIGNATURE] = { "ConstMethod::_signature_index" },
	[CONST_SIZE] = { "ConstMethod::_constMethod_size" },
	[COUNTERS_END] = { "PerfMemory::_top" },
	[COUNTERS_START] = { "PerfMemory::_start" },
	[DESC_PC] = { "PcDesc::_pc_offset" },
	[DESC_SCOPE] = { "PcDesc::_scope_decode_offset" },
	[FLAG_ADDRESS] = { "JVMFlag::_addr", "Flag::_addr" },
	[FLAG_COUNT] = { "JVMFlag::numFlags", "Flag::numFlags" },
	[FLAG_NAME] = { "JVMFlag::_name", "Flag::_name" },
	[FLAG_TABLE] = { "JVMFlag::flags", "Flag::flags" },
	[HEAP_MEMORY] = { "CodeHeap::_memory" },
	[HEAP_SEGMENT_BITS] = { "CodeHeap::_log2_segment_size" },
	[HEAP_SEGMENT_MAP] = { "CodeHeap::_segmap" },
	[INTERPRETER_QUEUE] = { "AbstractInterpreter::_code" },
	[METHOD_CONST] = { "Method::_constMethod" },
	[NMETHOD_DEPENDENCIES] = { "nmethod::_dependencies_offset" },
	[NMETHOD_DESCS] = { "nmethod::_scopes_pcs_offset" },
	[NMETHOD_ID] = { "nmethod::_compile_id" },
	[NMETHOD_IMMUTABLE] = { "nmethod::_immutable_data" },
	[NMETHOD_IMMUTABLE_SIZE] = { "nmethod::_immutable_data_size" },
	[NMETHOD_METADATA] = { "nmethod::_metadata_offset" },
	[NMETHOD_METHOD] = { "nmethod::_method", "CompiledMethod::_method" },
	[NMETHOD_ORIGINAL_PC] = { "nmethod::_orig_pc_offset" },
	[NMETHOD_SCOPES_ADDRESS] = { "CompiledMethod::_scopes_data_begin" },
	[NMETHOD_SCOPES_OFFSET] = { "nmethod::_scopes_data_offset" },
	[NMETHOD_STUBS] = { "nmethod::_stub_offset" },
	[POOL_CLASS] = { "ConstantPool::_pool_holder" },
	[POOL_LENGTH] = { "ConstantPool::_length" },
	[POOL_SOURCE] = { "ConstantPool::_source_file_name_index" },
	[QUEUE_BUFFER] = { "StubQueue::_stub_buffer" },
	[QUEUE_END] = { "StubQueue::_queue_end" },
	[SIZE_OF_BLOCK] = { "HeapBlock" },
	[SIZE_OF_CODELET] = { "InterpreterCodelet" },
	[SIZE_OF_CONST] = { "ConstMethod" },
	[SIZE_OF_DESC] = { "PcDesc" },
	[SIZE_OF_FLAG] = { "JVMFlag", "Flag" },
	[SIZE_OF_NMETHOD] = { "nmethod" },
	[SIZE_OF_POOL] = { "ConstantPool" },
	[SPACE_END] = { "VirtualSpace::_high_boundary" },
	[SPACE_START] = { "VirtualSpace::_low_boundary" },
	[SYMBOL_BODY] = { "Symbol::_body" },
	[SYMBOL_LENGTH] = { "Symbol::_length" },
	[VM_VERSION] = { "Abstract_VM_Version::_vm_major_version" },
};

/* The tables take thousands of small reads from a few pages. */
struct table_reader {
	struct memory_reader memory;
	struct jvm *vm;
	struct dynamic_object library;
	struct jvm_pages pages;
};

bool jvm_read(const struct jvm *vm, uint64_t address, void *to, size_t size)
{
	return peek((pid_t)vm->pid, address, to, size) == size;
}

bool jvm_read_kept(const struct jvm *vm, struct jvm_pages *pages, uint64_t address, void *to,
		   size_t size)
{
	for (size_t done = 0, part; done < size; done += part) {
		uint64_t number = (address + done) / JVM_PAGE, offset = (address + done) % JVM_PAGE;
		size_t slot = number % JVM_KEPT_PAGES;

		if (pages->numbers[slot] != number) {
			pages->has_news = true;
			pages->numbers[slot] = number * jvm_read(vm, number * JVM_PAGE,
								 pages->bytes[slot], JVM_PAGE);
		}
		if (!pages->numbers[slot])
			return false;
		part = MIN(size - done, JVM_PAGE - offset);
		memcpy((uint8_t *)to + done, pages->bytes[slot] + offset, part);
	}
	return true;
}

static uint64_t take_member(const struct jvm_member *member, struct cursor in)
{
	uint64_t value = cursor_little_endian(&in, member->width);
	unsigned bits = 8 * member->width;

	return member->is_signed && bits ? (uint64_t)sign_extend(value, bits) : value;
}

uint64_t jvm_get(const struct jvm *vm, uint64_t object, enum jvm_field field)
{
	const struct jvm_member *member = &vm->members[field];
	uint64_t bytes;

	return jvm_read(vm, object + member->at, &bytes, member->width) ?
		       take_member(member, cursor_over(&bytes, member->width)) :
		       0;
}

uint64_t jvm_get_copied(const struct jvm *vm, struct cursor object, enum jvm_field field)
{
	cursor_take(&object, vm->members[field].at);
	return take_member(&vm->members[field], object);
}

void jvm_read_string(const struct jvm *vm, uint64_t address, char *text, size_t size)
{
	text[peek((pid_t)vm->pid, address, text, size - 1)] = '\0';
}

/* A byte from 192 up has another after it. Since Java 20 no byte is zero, and each is one more. */
uint32_t jvm_take_number(const struct jvm *vm, struct cursor *in)
{
	uint32_t sum = 0, byte = UINT8_MAX;

	for (unsigned i = 0; i < 5 && byte >= 192; i++) {
		byte = cursor_u8(in);
		sum += (byte - (vm->version >= 20)) << 6 * i;
	}
	return sum;
}

uint64_t jvm_find_variable(const struct jvm *vm, const char *name)
{
	AUTO(mapped_elf_close) struct mapped_elf found = MAPPED_ELF_INIT;
	struct symtab table;

	if (vm->library->file.fd < 0 ||
	    !mapped_elf_open(&found, parked_open(vm->library->file.fd)) || !found.elf.elf)
		return 0;
	table = symtab_static(&found.elf);
	symtab_each (symbol, &table)
		if (GELF_ST_TYPE(symbol.entry.st_info) == STT_OBJECT && streq(symbol.name, name))
			return vm->base + symbol.entry.st_value;
	return 0;
}

static bool read_cached(struct memory_reader *memory, uint64_t address, void *to, size_t size)
{
	struct table_reader *reader = (struct table_reader *)memory;

	return jvm_read_kept(reader->vm, &reader->pages, address, to, size);
}

static uint64_t read_word(struct table_reader *reader, uint64_t address)
{
	uint64_t word;

	return read_cached(&reader->memory, address, &word, sizeof(word)) ? word : 0;
}

/* The string that the word at that address points to. `text` has room for LONGEST_NAME. */
static char *read_name(struct table_reader *reader, uint64_t address, char *text)
{
	if (!read_cached(&reader->memory, read_word(reader, address), text, LONGEST_NAME))
		*text = '\0';
	text[LONGEST_NAME - 1] = '\0';
	return text;
}

static uint64_t read_export(struct table_reader *reader, const char *name)
{
	struct dynamic_object *library = &reader->library;

	return read_word(reader, library->hash ? library->symbols.find(&library->symbols, name) :
						 dynamic_find_slowly(library, name));
}

static struct jvm_member *member_named(struct jvm *vm, const char *name)
{
	for (size_t i = 0; i < ALL_FIELDS; i++)
		if (streq(field_names[i][0], name) || streq(field_names[i][1] ?: "::", name))
			return &vm->members[i];
	return NULL;
}

static struct jvm_member member_of_type(const char *type, uint64_t at)
{
	struct jvm_member member = { .at = at, .width = sizeof(uint64_t) };

	member.is_signed = streq(type, "int") || streq(type, "int16_t");
	if (streq(type, "bool"))
		member.width = 1;
	else if (streq(type, "u2") || streq(type, "unsigned short") || streq(type, "int16_t"))
		member.width = 2;
	else if (streq(type, "u4") || streq(type, "unsigned int") || streq(type, "int"))
		member.width = 4;
	return member;
}

static void read_members(struct table_reader *reader)
{
	uint64_t entry = read_export(reader, "gHotSpotVMStructs");
	uint64_t stride = read_export(reader, "gHotSpotVMStructEntryArrayStride");
	uint64_t owner = read_export(reader, "gHotSpotVMStructEntryTypeNameOffset");
	uint64_t field = read_export(reader, "gHotSpotVMStructEntryFieldNameOffset");
	uint64_t type = read_export(reader, "gHotSpotVMStructEntryTypeStringOffset");
	uint64_t offset = read_export(reader, "gHotSpotVMStructEntryOffsetOffset");
	uint64_t address = read_export(reader, "gHotSpotVMStructEntryAddressOffset");
	char name[2 * LONGEST_NAME + 2];

	for (size_t i = 0; i < MOST_ENTRIES && *read_name(reader, entry + owner, name);
	     i++, entry += stride) {
		struct jvm_member *member;

		read_name(reader, entry + field, stpcpy(name + strlen(name), "::"));
		member = member_named(reader->vm, name);
		if (member)
			*member = member_of_type(read_name(reader, entry + type, name),
						 read_word(reader, entry + address) ?:
							 read_word(reader, entry + offset));
	}
}

static void read_sizes(struct table_reader *reader)
{
	uint64_t entry = read_export(reader, "gHotSpotVMTypes");
	uint64_t stride = read_export(reader, "gHotSpotVMTypeEntryArrayStride");
	uint64_t type = read_export(reader, "gHotSpotVMTypeEntryTypeNameOffset");
	uint64_t size = read_export(reader, "gHotSpotVMTypeEntrySizeOffset");
	char name[LONGEST_NAME];

	for (size_t i = 0; i < MOST_ENTRIES && *read_name(reader, entry + type, name);
	     i++, entry += stride) {
		struct jvm_member *member = member_named(reader->vm, name);
		uint64_t bytes = read_word(reader, entry + size);

		if (member && bytes && bytes <= LARGEST_TYPE)
			*member = member_of_type("", bytes);
	}
}

static void read_flags(struct table_reader *reader)
{
	struct jvm *vm = reader->vm;
	uint64_t flag = jvm_get(vm, 0, FLAG_TABLE), count = jvm_get(vm, 0, FLAG_COUNT);
	char name[LONGEST_NAME];

	for (size_t i = 0; i < MIN(count, MOST_ENTRIES); i++, flag += jvm_at(vm, SIZE_OF_FLAG)) {
		bool *value = NULL;
		uint8_t byte;

		if (streq(read_name(reader, flag + jvm_at(vm, FLAG_NAME), name),
			  "PreserveFramePointer"))
			value = &vm->keeps_frame_pointers;
		else if (streq(name, "DebugNonSafepoints"))
			value = &vm->describes_all_code;
		else if (streq(name, "UseShenandoahGC"))
			value = &vm->is_shenandoah;
		if (value && jvm_read(vm, jvm_get(vm, flag, FLAG_ADDRESS), &byte, sizeof(byte)))
			*value = byte;
	}
}

static bool add_heap(struct jvm *vm, uint64_t at)
{
	uint64_t memory = at + jvm_at(vm, HEAP_MEMORY);
	struct jvm_heap heap = {
		.range = { .start = jvm_get(vm, memory, SPACE_START),
			   .end = jvm_get(vm, memory, SPACE_END) },
		.segment_map = jvm_get(vm, at + jvm_at(vm, HEAP_SEGMENT_MAP), SPACE_START),
		.segment_bits = jvm_get(vm, at, HEAP_SEGMENT_BITS) % 32,
	};

	return heap.segment_map && vec_push(&vm->heaps, heap);
}

static bool read_heaps(struct jvm *vm)
{
	uint64_t array, heaps[MOST_HEAPS], count;

	if (jvm_has(vm, CACHE_HEAP))
		return add_heap(vm, jvm_get(vm, 0, CACHE_HEAP));
	array = jvm_get(vm, 0, CACHE_HEAPS);
	count = jvm_get(vm, array, ARRAY_LENGTH);
	if (!count || count > MOST_HEAPS ||
	    !jvm_read(vm, jvm_get(vm, array, ARRAY_DATA), heaps, count * sizeof(*heaps)))
		return false;
	for (size_t i = 0; i < count; i++)
		if (!add_heap(vm, heaps[i]))
			return false;
	return true;
}

/* In memory, since an upgrade may have replaced the file. */
static bool look_for_library(void *context, const struct mapping *mapping)
{
	struct table_reader *reader = context;

	return mapping->offset || !starts_with(path_base(mapping->name), JVM_LIBRARY) ||
	       !dynamic_open_image(&reader->memory, mapping->range.start, &reader->library);
}

static bool is_complete(const struct jvm *vm)
{
	for (size_t i = 0; i < COMMON_FIELDS; i++)
		if (!jvm_has(vm, i))
			return false;
	return (jvm_has(vm, CACHE_HEAP) || jvm_has(vm, CACHE_HEAPS)) &&
	       (jvm_has(vm, BLOB_CODE_ADDRESS) || jvm_has(vm, BLOB_CODE_OFFSET));
}

enum jvm_status jvm_open(struct jvm *vm)
{
	AUTO_FREE struct table_reader *reader = calloc(1, sizeof(*reader));

	if (!reader)
		return JVM_STARTING;
	reader->memory.read = read_cached;
	reader->vm = vm;
	if (proc_each_mapping(vm->pid, vm->pid, PROT_READ, look_for_library, reader) ||
	    !reader->library.memory)
		return JVM_UNREADABLE;
	vm->base = reader->library.base;
	read_members(reader);
	read_sizes(reader);
	read_flags(reader);
	if (!jvm_read(vm, reader->library.dynamic, &(char){ 0 }, 1))
		return JVM_UNREADABLE;
	if (!is_complete(vm))
		return JVM_UNKNOWN;
	vm->heaps.len = 0;
	if (!read_heaps(vm))
		return JVM_STARTING;
	/* Up to Java 8, HotSpot had version numbers of its own. */
	vm->version = jvm_has(vm, CACHE_HEAP) ? 8 : jvm_get(vm, 0, VM_VERSION);
	return vm->version ? JVM_OPEN : JVM_STARTING;
}

void jvm_close(struct jvm *vm)
{
	vec_free(&vm->heaps);
}
