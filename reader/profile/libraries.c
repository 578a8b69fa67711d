#include "reader/profile/libraries.h"

#include <ctype.h>
#include <strings.h>

#include "base/word_list.h"
#include "dso/symbolize/demangle.h"
#include "reader/profile/binaries.h"

/* A program of one file, alloc.rs, is a crate of that name too. */
static bool is_in_rust_library(const char *path)
{
	return starts_with_one(path, "std::|core::|hashbrown::|") ||
	       (starts_with(path, "alloc::") &&
		starts_with_one(path + strlen("alloc::"),
				"alloc::|borrow::|boxed::|collections::|ffi::|fmt::|raw_vec::|rc::|"
				"slice::|str::|string::|sync::|vec::|"));
}

/* In <Type as Trait>::method, the code is the program's if either of the two is. */
bool name_is_of_rust_library(const char *name)
{
	const char *type, *trait = NULL;
	size_t depth = 0;

	if (*name != '<')
		return is_in_rust_library(name);
	for (const char *at = name; *at && !trait && (depth || at == name); at++) {
		depth += *at == '<';
		depth -= *at == '>' && at[-1] != '-';
		if (depth == 1 && starts_with(at, " as "))
			trait = at + strlen(" as ");
	}
	/* A trait may be private to a method of slices. */
	if (trait && !is_in_rust_library(trait) && !starts_with(trait, "<["))
		return false;
	type = name + 1 + strspn(name + 1, "&*");
	type += starts_with_one(type, "mut |dyn |") ? strlen("mut ") : 0;
	/* A primitive or a parameter has no path. The traits of alloc are for all types at once. */
	return is_in_rust_library(type) || type[strcspn(type, ":<>[( ")] != ':' ||
	       (trait && starts_with(trait, "alloc::"));
}

/* The older scheme is that of C++, with a hash for its last part. */
bool name_is_rust(const char *linker_name)
{
	size_t len = name_stem_length(linker_name), hash = strlen("17h0123456789abcdefE");

	return starts_with(linker_name, "_R") ||
	       (len > hash && starts_with(linker_name + len - hash, "17h"));
}

bool name_only_invokes(const char *name)
{
	return ends_with(name, "::_M_invoke") || ends_with(name, "::_M_run") ||
	       starts_with(name, "std::__1::__thread_proxy") ||
	       (starts_with(name, "std::__1::__function::__func<") &&
		ends_with(name, "::operator()")) ||
	       strstr(name, "::__rust_begin_short_backtrace");
}

bool name_has_word(const char *name, const char *words)
{
	size_t depth = 0, len;

	for (const unsigned char *at = (const unsigned char *)name; *at; at++) {
		depth += *at == '<';
		depth -= depth && *at == '>';
		if (depth ||
		    (at != (const unsigned char *)name && isalpha(at[-1]) && !isupper(*at)))
			continue;
		words_each (word, len, words)
			if (strncasecmp((const char *)at, word, len) == 0 && !islower(at[len]))
				return true;
	}
	return false;
}

bool function_is_of_kernel(const struct function *function)
{
	const struct binary *binary = function->dso->binary;

	return binary &&
	       (binary->record.kind == OBJECT_KERNEL || binary->record.kind == OBJECT_MODULE);
}

bool function_is_gil_wait(const struct function *function)
{
	return dso_is_script(function->dso) && streq(function->name, GIL_WAIT);
}

bool function_is_library_script(const struct function *function)
{
	return function->dso->binary && binary_is_python_library(function->dso->binary);
}

bool dso_is_system_library(const struct dso *dso)
{
	return !dso_is_script(dso) &&
	       starts_with_one(
		       dso->base_name,
		       "libc.|libc-|libpthread|librt.|ld-|libc++.|libc++abi.|libstdc++.|libstd-|"
		       "libgcc_s.|libgomp.|libomp.|libasan.|libtsan.|libtr-agent|[vdso]|");
}

/* For a program that has the C library linked in. */
static bool is_of_libc(const char *name, const struct place *place)
{
	const char *bare = name + strspn(name, "_");

	if (bare != name &&
	    starts_with_one(bare, "gthread_|pthread_|lll_|futex_|libc_|GI_|IO_|new_sem_|"
				  "syscall_cancel|internal_syscall_cancel|interceptor_|"))
		return true;
	if (starts_with_one(bare,
			    "pthread_mutex_|pthread_cond_|pthread_rwlock_|pthread_barrier_|") ||
	    is_one_of(bare, "pthread_join|do_futex_wait|new_do_write|start_thread|"
			    "execute_native_thread_routine|"))
		return true;
	/* The program may have its own of such a name, in C++ or private to a file. */
	return !name_is_mangled(place->function) && !*place->unit &&
	       is_one_of(
		       bare,
		       "read|readv|pread|pread64|write|writev|pwrite|pwrite64|open|open64|close|"
		       "fsync|fdatasync|flock|fcntl|fcntl64|ioctl|recv|recvfrom|recvmsg|send|sendto|"
		       "sendmsg|accept|accept4|connect|poll|ppoll|select|pselect|epoll_wait|"
		       "epoll_pwait|sleep|usleep|nanosleep|clock_nanosleep|pause|sigsuspend|sigwait|"
		       "sigtimedwait|wait|wait4|waitpid|waitid|sem_wait|sem_timedwait|sem_post|kill|"
		       "fread|fwrite|fgets|fflush|getline|getdelim|syscall|clone|clone3|start|");
}

bool place_is_of_system(const struct place *place, const char *name)
{
	if (starts_with(place->file, "/rustc/") ||
	    contains_one(place->file, "/usr/include/|/include/c++/|/lib/gcc/|/library/std/src/|"
				      "/library/core/src/|"))
		return true;
	if (name_only_invokes(name))
		return false;
	if (name_is_rust(place->function))
		return name_is_of_rust_library(name) ||
		       starts_with_one(name, "parking_lot|lock_api::|");
	if (name_is_mangled(place->function))
		return starts_with_one(name,
				       "std::|__gnu_cxx::|__cxxabiv1::|__gthread_|absl::|boost::|");
	/* Only Go's names have such dots and slashes. */
	return starts_with_one(name, "runtime.|runtime/|internal/|sync.|sync/|syscall.|os.|os/|io.|"
				     "bufio.|fmt.|net.|time.|golang.org/x/sys/|") ||
	       is_of_libc(name, place);
}

bool function_is_of_system(const struct function *function, const struct place *place)
{
	return !function->dso->binary || function_is_of_kernel(function) ||
	       dso_is_system_library(function->dso) ||
	       (function->dso->binary->record.kind == OBJECT_FILE &&
		place_is_of_system(place, function->name));
}

size_t stack_own_depth(const struct frame_list *stack)
{
	size_t depth = 0;

	while (depth < stack->len && stack->at[depth]->function->is_system)
		depth++;
	return depth;
}
