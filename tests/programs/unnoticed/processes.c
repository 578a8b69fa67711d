/* The environment, descriptors and children. */
#include "observe.h"

#include <sched.h>
#include <spawn.h>
#include <sys/auxv.h>

void environment(void)
{
	FILE *file = fopen("/proc/self/environ", "r");

	for (char **entry = environ; *entry; entry++)
		puts(*entry);
	for (int letter; (letter = getc(file)) != EOF;)
		putchar(letter ?: '\n');
	fclose(file);
	SHOW(getenv("TR_AGENT") != NULL);
	SHOW(dlsym(RTLD_DEFAULT, "ns_initparse") != NULL);
	SHOW(getauxval(AT_PAGESZ));
	work(NULL);
}

static void execute(int way, char **argv, char **own)
{
	char *path = argv[0];

	if (way == 0)
		execve(path, argv, own);
	if (way == 1)
		execv(path, argv);
	if (way == 2)
		execvp(path + 2, argv);
	if (way == 3)
		execvpe(path + 2, argv, own);
	if (way == 4)
		execl(path, path, argv[1], argv[2], NULL);
	if (way == 5)
		execlp(path + 2, path, argv[1], argv[2], NULL);
	if (way == 6)
		execle(path, path, argv[1], argv[2], NULL, own);
	if (way == 7)
		fexecve(open(path, O_RDONLY | O_CLOEXEC), argv, own);
	if (way == 8)
		syscall(SYS_execveat, AT_FDCWD, path, argv, own, 0);
	if (way == 9)
		syscall(SYS_execve, path, argv, NULL);
	_exit(99);
}

/* NOLINTBEGIN(cert-env33-c, *.vfork, *.Vfork) */
void children(void)
{
	char *argv[] = { arguments[0], "environment", arguments[2], NULL };
	char *own[] = { "A=1", "LD_PRELOAD=libresolv.so.2", "no equals sign", NULL }, command[99];
	pid_t child;

	setenv("PATH", "/nowhere:", 1);
	for (int way = 0; way < 10; way++) {
		if (!(child = fork()))
			execute(way, argv, own);
		SHOW(await(child));
	}
	if (!(child = vfork()))
		execute(0, argv, own);
	SHOW(await(child));
	SHOW(posix_spawn(&child, argv[0], NULL, NULL, argv, own) ?: await(child));
	SHOW(posix_spawnp(&child, argv[0] + 2, NULL, NULL, argv, environ) ?: await(child));
	snprintf(command, sizeof(command), "%s environment %s", argv[0], argv[2]);
	SHOW(system(command));
	SHOW(pclose(popen(command, "w")));
	clearenv();
	become("environment");
}

void failures(void)
{
	char *argv[] = { "x", NULL };
	pid_t child;

	SHOW(execv("missing", argv));
	SHOW(execv("/", argv));
	SHOW(execvp("", argv));
	SHOW(execv("/etc/passwd", argv));
	SHOW(syscall(SYS_execve, NULL, argv, environ));
	SHOW(syscall(SYS_execve, arguments[0], argv, 8));
	SHOW(syscall(SYS_execve, arguments[0], argv, (long[]){ 8, 0 }));
	SHOW(fexecve(-1, argv, environ));
	SHOW(posix_spawn(&child, "missing", NULL, NULL, argv, environ));
	SHOW(system(NULL));
	SHOW(system("exit 3"));
	SHOW(system("kill -INT $$"));
	SHOW(popen("true", "x"));
	SHOW(syscall(SYS_sigaltstack, 8, NULL));
	SHOW(syscall(SYS_rt_sigprocmask, SIG_BLOCK, 8, NULL, 8));
	SHOW(syscall(SYS_setrlimit, RLIMIT_AS, 8));
	SHOW((errno = EDOM, work(NULL)));
}

void vforks(void)
{
	pid_t child;

	for (int i = 0; i < 20; i++) {
		if (!(child = vfork())) {
			sigaction(SIGUSR1, &(struct sigaction){ .sa_flags = SA_ONSTACK }, NULL);
			execl(i % 2 ? "/bin/true" : "missing", "true", NULL);
			_exit(i);
		}
		SHOW(await(child));
	}
	work(NULL);
}
/* NOLINTEND(cert-env33-c, *.vfork, *.Vfork) */

void descriptors(void)
{
	work(NULL);
	for (int fd = 0; fd < 2048; fd++)
		if (fcntl(fd, F_GETFD) >= 0)
			SHOW(fd);
}

void closes_all(void)
{
	pid_t child = fork();

	if (!child) {
		syscall(SYS_close_range, 0, ~0U, 0);
		join(start(work, NULL));
		if (dup(0) < 0 && open("/dev/null", O_RDONLY) == 0)
			become("descriptors");
		abort();
	}
	SHOW(await(child));
}

void has_no_descriptor_left(void)
{
	set_limit(RLIMIT_NOFILE, 16);
	while (open("/dev/null", O_RDONLY | O_CLOEXEC) >= 0)
		continue;
	SHOW(join(start(work, NULL)));
	SHOW(dup(0));
	become("descriptors");
}

static bool is_done;

static void *count_other_numbers(void *lowest)
{
	char *count = NULL;

	for (int fd; !__atomic_load_n(&is_done, __ATOMIC_RELAXED); close(fd))
		count += (fd = dup(1)) != *(int *)lowest;
	return count;
}

void spawns_beside_a_thread(void)
{
	int lowest = dup(1);
	pthread_t thread;
	pid_t child;

	close(lowest);
	thread = start(count_other_numbers, &lowest);
	for (int i = 0; i < 30; i++) {
		posix_spawnp(&child, "true", NULL, NULL, (char *[]){ "true", NULL }, environ);
		await(child);
		munmap(mmap(NULL, KIB, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), KIB);
	}
	work(NULL);
	__atomic_store_n(&is_done, true, __ATOMIC_RELAXED);
	SHOW(join(thread));
}

void forks_beside_threads(void)
{
	pthread_t threads[] = { start(work, NULL), start(work, NULL) };

	for (int i = 0; i < 20; i++) {
		pid_t child = fork();

		if (!child)
			_exit(i ? dlclose(dlopen("libresolv.so.2", RTLD_NOW)) :
				  (int)join(start(work, NULL)));
		SHOW(await(child));
	}
	SHOW(join(threads[0]) + join(threads[1]));
}

static void in_child(const char *mode)
{
	pid_t child = fork();

	if (!child)
		become(mode);
	SHOW(await(child));
}

void user_namespace(void)
{
	work(NULL);
	SHOW(unshare(CLONE_NEWUSER));
	in_child("environment");
}

void pid_namespace(void)
{
	work(NULL);
	SHOW(unshare(CLONE_NEWUSER | CLONE_NEWPID));
	in_child("environment");
}

void spins(void)
{
	work(NULL);
}

void bare_pid_namespace(void)
{
	pid_t child = (pid_t)syscall(SYS_clone, CLONE_NEWPID | SIGCHLD, 0, 0, 0, 0);

	if (!child) {
		if (!fork()) {
			work(NULL);
			_exit(0);
		}
		if (!vfork())		 /* NOLINT(*.vfork) */
			become("spins"); /* NOLINT(*.Vfork) */
		while (wait(NULL) > 0)
			continue;
		_exit(0);
	}
	SHOW(await(child));
	work(NULL);
}

void other_root(void)
{
	SHOW(chroot("."));
	work(NULL);
	SHOW(execl("/static", "static", arguments[2], NULL));
}

void other_user(void)
{
	pthread_t thread = start(work, NULL);

	for (int i = 0; i < 50; i++)
		SHOW(seteuid(i % 2 ? 0 : 65534));
	SHOW(setuid(65534));
	join(thread);
	in_child("descriptors");
}

/* It goes on when a line comes. */
void waits(void)
{
	work(NULL);
	printf("%d\n", getpid());
	getchar();
	join(start(work, NULL));
	in_child("environment");
	SHOW(system("./static 0")); /* NOLINT(cert-env33-c) */
}

void becomes_daemon(void)
{
	if (daemon(1, 1) == 0)
		waits();
}
