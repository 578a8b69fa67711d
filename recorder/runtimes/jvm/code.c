#include "recorder/runtimes/jvm/code.h"

#include "recorder/runtimes/jvm/exits.h"

#define UNKNOWN_CODE "[unknown Java code]"
#define WORD 8
#define DEEPEST_INLINING 128
#define BYTES_OF_AN_ENTRY 160  /* in one of the maps, with what it leads to */
#define LOAD_METHOD "\x48\xbb" /* movabs to rbx */
#define LOAD_METHOD_SIZE 10

enum way_out {
	WAY_NONE,
	WAY_SIZED,	 /* by the rule, on the machine's own word */
	WAY_DEDUCED,	 /* by the rule, which the caller must bear out */
	WAY_INTERPRETED, /* by the frame pointer */
};

struct jvm_site {
	struct jvm_blob *blob;
	uint32_t name;
	enum way_out way;
	bool is_return;	     /* a call may return here */
	bool is_entering;    /* the interpreter has the method in rbx */
	bool is_throwing;    /* it leaves for a handler in its caller */
	bool is_deoptimized; /* the true return address is in the frame */
	bool is_provisional; /* a later sample may have more of its name */
	struct exit_rule rule;
};

/* A site that is being worked out. */
struct site_query {
	const struct jvm *vm;
	const struct jvm_blob *blob;
	size_t offset; /* in the blob's code */
	bool exact;
};

static uint64_t address_of(const struct site_query *query)
{
	return query->blob->code_address + query->offset;
}

void jvm_code_init(struct jvm_code *code, uint32_t pid, const struct object *library,
		   struct jvm_names *names)
{
	*code = (struct jvm_code){ .vm = { .pid = pid, .library = library },
				   .names = names,
				   .blobs = { .vm = &code->vm, .unloading = &code->unloading },
				   .methods = { .vm = &code->vm,
						.unloading = &code->unloading,
						.strings = &names->strings } };
}

void jvm_code_forget(struct jvm_code *code)
{
	jvm_blobs_clear(&code->blobs);
	jvm_methods_clear(&code->methods);
	vec_free(&code->entries.all);
	map_free(&code->sites);
	map_free(&code->bytecodes);
	arena_free(&code->arena);
}

void jvm_code_close(struct jvm_code *code)
{
	jvm_code_forget(code);
	vec_free(&code->stubs.all);
	jvm_close(&code->vm);
}

size_t jvm_code_size(const struct jvm_code *code)
{
	return code->blobs.size + code->methods.count * sizeof(struct jvm_method) +
	       (code->sites.len + code->bytecodes.len) * BYTES_OF_AN_ENTRY;
}

/* 0 unless the scopes can be read, and end in the compiled method. */
static uint32_t name_scopes(struct jvm_code *code, const struct jvm_blob *blob, uint32_t offset,
			    uint64_t time)
{
	struct place places[DEEPEST_INLINING];
	struct jvm_scope scope = { .caller = offset };
	size_t first = DEEPEST_INLINING;

	while (scope.caller) {
		const struct jvm_method *method;

		scope = jvm_blob_scope(&code->vm, blob, scope.caller);
		method = jvm_methods_find(&code->methods, scope.method, time);
		if (!method || !first)
			return 0;
		places[--first] = jvm_method_place(&code->vm, method, scope.bytecode);
	}
	return offset && scope.method == blob->method ?
		       jvm_names_add(code->names, places + first, DEEPEST_INLINING - first) :
		       0;
}

/*
 * Unless they are told otherwise, the compilers describe only calls and safepoints. The nearest of
 * those may be in any other of the inlined methods, so elsewhere only the outermost is known.
 */
static void name_compiled(struct jvm_code *code, const struct site_query *query,
			  struct jvm_site *site, uint64_t time)
{
	const struct jvm_blob *blob = query->blob;
	bool is_described = code->vm.describes_all_code && query->offset >= blob->frame_complete;
	uint32_t scope = query->exact && !is_described ?
				 0 :
				 jvm_blob_scope_at(&code->vm, blob, query->offset + query->exact,
						   is_described);
	const struct jvm_method *method = jvm_methods_find(&code->methods, blob->method, time);
	uint32_t name = name_scopes(code, blob, scope, time);

	site->is_provisional = !name && (scope || !method);
	site->name = name	    ?:
			     method ? jvm_names_add(code->names, &method->place, 1) :
				      jvm_names_add_plain(code->names, UNKNOWN_CODE);
}

static bool is_sized_at(const void *context, size_t offset)
{
	const struct site_query *query = context;

	return query->blob->frame_size && jvm_blob_scope_at(query->vm, query->blob, offset, false);
}

static enum exit_kind find_exit(const struct site_query *query, enum code_role role,
				struct jvm_site *site)
{
	struct exit_search search = { .code = query->blob->code,
				      .role = role,
				      .frame_size = query->blob->frame_size,
				      .is_sized_at = is_sized_at,
				      .context = query };
	enum exit_kind kind = exit_find(&search, query->offset, &site->rule);

	site->way = kind == EXIT_NONE ? WAY_NONE : WAY_DEDUCED;
	return kind;
}

static void go_by_size(struct jvm_site *site, enum way_out way)
{
	if (!site->blob->frame_size)
		return;
	site->rule = exit_by_size(site->blob->frame_size);
	site->way = way;
}

/* After a method's code are its handlers, and the stubs by which it calls the interpreter. */
static bool is_in_call_stub(const struct site_query *query)
{
	const uint8_t *at = query->blob->code.at + query->offset;

	return query->exact && (!memcmp(at, LOAD_METHOD, strlen(LOAD_METHOD)) ||
				(query->offset >= LOAD_METHOD_SIZE &&
				 !memcmp(at - LOAD_METHOD_SIZE, LOAD_METHOD, strlen(LOAD_METHOD))));
}

static void examine_compiled(struct jvm_code *code, const struct site_query *query,
			     struct jvm_site *site)
{
	const struct jvm_blob *blob = query->blob;

	if (!query->exact && is_sized_at(query, query->offset)) {
		site->is_return = true;
		go_by_size(site, WAY_SIZED);
	} else if (address_of(query) < blob->stubs) {
		if (find_exit(query, CODE_PLAIN, site) < EXIT_JUMP &&
		    query->offset >= blob->frame_complete)
			go_by_size(site, WAY_DEDUCED);
	} else if (is_in_call_stub(query)) {
		site->name = jvm_names_add_plain(code->names, "static call stub");
		site->rule = exit_by_size(WORD);
		site->way = WAY_DEDUCED;
	} else {
		site->is_deoptimized = !query->exact && !site->is_return;
		site->is_return = true;
		go_by_size(site, WAY_DEDUCED);
	}
}

static void examine_interpreter(struct jvm_code *code, const struct site_query *query,
				struct jvm_site *site)
{
	struct interpreter_place place;

	/* It pushes its return addresses itself. */
	site->is_return = true;
	if (!interpreter_place_at(&code->entries, &code->vm, query->blob, address_of(query),
				  &place))
		return;
	site->is_entering = place.phase == PHASE_ENTERING && query->exact;
	if (place.intrinsic)
		site->name = jvm_names_add_plain(code->names, place.intrinsic);
	if (place.phase == PHASE_FRAMED)
		site->way = WAY_INTERPRETED;
	else
		find_exit(query, CODE_INTERPRETER, site);
}

static const char *name_of_stub(struct jvm_code *code, const struct site_query *query)
{
	const char *name = query->blob->name;

	if (!starts_with(name, "StubRoutines"))
		return name;
	/* Every stack has this one, and many recordings need no other. */
	if (address_of(query) == jvm_get(&code->vm, 0, CALL_STUB_RETURN))
		return "call_stub";
	return jvm_stubs_name(&code->stubs, &code->vm, address_of(query)) ?: "StubRoutines";
}

static void examine_stub(struct jvm_code *code, const struct site_query *query,
			 struct jvm_site *site)
{
	const char *name = name_of_stub(code, query);
	enum code_role role = query->blob->kind == BLOB_ADAPTERS ? CODE_ADAPTER : CODE_PLAIN;

	site->is_throwing = strcasestr(name, "exception") || strstr(name, "rethrow");
	if (find_exit(query, site->is_throwing ? CODE_THROWING : role, site) != EXIT_SURE &&
	    !query->exact)
		go_by_size(site, WAY_DEDUCED);
	site->name = jvm_names_add_plain(code->names, name);
}

static void examine(struct jvm_code *code, const struct site_query *query, struct jvm_site *site)
{
	int64_t target;

	site->is_return =
		arch_x86_64.call_before(query->blob->code.at + query->offset - CODE_BEFORE,
					&target) != CALL_NONE;
	if (query->blob->kind == BLOB_METHOD)
		examine_compiled(code, query, site);
	else if (query->blob->kind == BLOB_INTERPRETER)
		examine_interpreter(code, query, site);
	else
		examine_stub(code, query, site);
}

static bool was_there(const struct jvm_code *code, const struct jvm_blob *blob, uint64_t time)
{
	return blob->kind != BLOB_METHOD || unloading_spares(&code->unloading, blob->first, time);
}

static const struct jvm_site *make_site(struct jvm_code *code, uint64_t address, bool exact,
					uint64_t time)
{
	struct jvm_blob *blob = jvm_blobs_find(&code->blobs, address, time);
	struct site_query query = { .vm = &code->vm, .exact = exact };
	struct jvm_site *site;

	if (!blob || !was_there(code, blob, time))
		return NULL;
	site = arena_intern(&code->arena, &code->sites, address, exact, sizeof(*site));
	if (!site)
		return NULL;
	*site = (struct jvm_site){ .blob = blob };
	query.blob = blob;
	query.offset = address - blob->code_address;
	if (blob->kind == BLOB_STUBS)
		jvm_blob_refresh(&code->vm, blob, address);
	if (arch_of_host(WORD) == &arch_x86_64)
		examine(code, &query, site);
	if (!site->name && blob->kind == BLOB_METHOD)
		name_compiled(code, &query, site, time);
	else if (!site->name)
		site->name = jvm_names_add_plain(code->names, blob->name);
	return site;
}

/* NULL if it is not known what code had the address at that time. */
static const struct jvm_site *find_site(struct jvm_code *code, uint64_t address, bool exact,
					uint64_t time)
{
	const struct jvm_site *site = map_get_pointer(&code->sites, address, exact);

	if (!site || site->is_provisional || !jvm_blob_holds(&code->blobs, site->blob, time))
		return make_site(code, address, exact, time);
	return was_there(code, site->blob, time) ? site : NULL;
}

/* 0 unless the frame's bytecode is one of its method's, which shows that both are what they seem.
 */
static uint32_t name_interpreted(struct jvm_code *code, const struct interpreted_frame *frame,
				 uint64_t time)
{
	const struct jvm_method *method = jvm_methods_find(&code->methods, frame->method, time);
	uint64_t at = frame->saved_bytecode, index;
	struct place place;
	uint32_t name;

	if (!method || (at && (at < method->bytecodes.start || at > method->bytecodes.end)))
		return 0;
	if (range_holds(method->bytecodes, frame->current_bytecode))
		at = frame->current_bytecode;
	index = at ? at - method->bytecodes.start : 0;
	name = map_get(&code->bytecodes, method->serial, index);
	if (name)
		return name;
	place = jvm_method_place(&code->vm, method, (int64_t)index);
	name = jvm_names_add(code->names, &place, 1);
	return name && map_put(&code->bytecodes, method->serial, index, name) ? name : 0;
}

static uint32_t name_deoptimized(struct jvm_code *code, const struct jvm_site *site,
				 const struct unwind_state *state, uint64_t time)
{
	const struct jvm_blob *blob = site->blob;
	uint64_t pc;

	if (!unwind_state_read(state, state->registers.value[JVM_RSP] + blob->original_pc, &pc) ||
	    pc < blob->code_address || pc >= blob->stubs)
		return 0;
	site = find_site(code, pc, false, time);
	return site ? site->name : 0;
}

static bool needs_stack_pointer(const struct jvm_site *site)
{
	return site->way != WAY_INTERPRETED && site->rule.pc.base != JVM_RBP;
}

/* Only stubs are called by native code. */
static bool may_return_to(struct jvm_code *code, const struct jvm_site *site, uint64_t pc,
			  uint64_t time)
{
	const struct jvm_site *caller;

	if (!jvm_heap_at(&code->vm, pc))
		return site->blob->kind == BLOB_STUBS;
	caller = find_site(code, pc, false, time);
	if (caller && !caller->is_return && site->is_throwing && caller->blob->kind == BLOB_METHOD)
		code->handler = pc;
	return !caller || caller->is_return || code->handler;
}

static enum outcome follow_rule(struct jvm_code *code, const struct jvm_site *site,
				struct unwind_state *state, uint64_t time)
{
	uint64_t pc, sp, fp, r13;
	enum outcome outcome = recipe_follow(&site->rule.pc, state, &pc);
	bool keeps_r13 = site->blob->kind == BLOB_STUBS &&
			 recipe_follow(&site->rule.r13, state, &r13) == OUTCOME_DONE;
	const struct jvm_site *caller;

	if (outcome != OUTCOME_DONE)
		return outcome;
	if (recipe_follow(&site->rule.fp, state, &fp) != OUTCOME_DONE)
		fp = 0;
	/* On its way to compiled code, the interpreter realigns a stack pointer that it will
	 * reload. */
	if (recipe_follow(&site->rule.sp, state, &sp) != OUTCOME_DONE) {
		caller = find_site(code, pc, false, time);
		if (!caller || needs_stack_pointer(caller))
			return OUTCOME_INVALID;
		sp = state->registers.value[JVM_RSP] + WORD;
	}
	exit_to(state, pc, sp, fp);
	if (keeps_r13)
		unwind_state_set(state, JVM_R13, r13);
	return OUTCOME_DONE;
}

enum outcome jvm_code_step(struct jvm_code *code, uint64_t time, struct unwind_state *state,
			   struct walked_frame *frame)
{
	bool exact = frame->exact || frame->offset == code->handler;
	const struct jvm_site *site = find_site(code, frame->offset, exact, time);
	struct interpreted_frame interpreted = {};
	enum outcome outcome = OUTCOME_INVALID;
	uint32_t name = 0;

	code->handler = 0;
	if (!site || (!exact && !site->is_return && site->blob->kind == BLOB_METHOD)) {
		frame->note = jvm_names_add_plain(code->names, UNKNOWN_CODE);
		return OUTCOME_INVALID;
	}
	if (site->is_entering)
		unwind_state_register(state, JVM_RBX, &interpreted.method);
	if (site->is_deoptimized)
		name = name_deoptimized(code, site, state, time);
	if (site->way == WAY_INTERPRETED)
		outcome = interpreter_step(&code->vm, state, &interpreted);
	else if (site->way != WAY_NONE && (exact || site->is_return))
		outcome = follow_rule(code, site, state, time);
	if (interpreted.method)
		name = name_interpreted(code, &interpreted, time);
	frame->note = name ?: site->name;
	if (outcome != OUTCOME_DONE || site->way == WAY_SIZED || (name && !exact))
		return outcome;
	return may_return_to(code, site, state->registers.value[state->arch->pc], time) ?
		       OUTCOME_DONE :
		       OUTCOME_INVALID;
}

uint32_t jvm_code_name(struct jvm_code *code, uint64_t time, const struct walked_frame *frame)
{
	const struct jvm_site *site = find_site(code, frame->offset, frame->exact, time);

	return site ? site->name : jvm_names_add_plain(code->names, UNKNOWN_CODE);
}

bool jvm_code_has_frame_record(struct jvm_code *code, uint64_t time, uint64_t address, bool exact)
{
	const struct jvm_site *site = find_site(code, address, exact, time);

	/* At a call, code that has gone is as good as any. */
	if (code->vm.keeps_frame_pointers && !exact)
		return true;
	return site && (!needs_stack_pointer(site) ||
			(code->vm.keeps_frame_pointers && site->blob->frame_size &&
			 (uint32_t)site->rule.sp.offsets[0] == site->blob->frame_size &&
			 site->rule.fp.loads));
}
