// What both kinds of page share: the theme, the keys that work everywhere, and the start.

/** @param {boolean} dark */
function setTheme(dark) {
    document.documentElement.classList.toggle('dark', dark);
    byId('theme').setAttribute('aria-pressed', String(dark));
}

function listenToKeys() {
    const help = /** @type {HTMLDialogElement} */ (byId('keys'));
    /** @type {Record<string, () => unknown>} */
    const actions = {
        '/': () => byId('search').focus(),
        'i': () => byId('invert').click(),
        'f': () => byId('flame').focus(),
        't': () => byId('timeline') && byId('timeline').focus(),
        '?': () => help.showModal(),
    };
    byId('show-keys').addEventListener('click', actions['?']);
    document.addEventListener('keydown', event => {
        const isTyping = /** @type {Element} */ (event.target).matches('input, select');
        if (isTyping || isShortcut(event) || help.open || !(event.key in actions))
            return;
        event.preventDefault();
        actions[event.key]();
    });
}

function main() {
    const data = readData();
    const prefersDark = matchMedia('(prefers-color-scheme: dark)');
    for (const element of document.querySelectorAll(`[data-only]:not([data-only=${data.kind}])`))
        element.remove();
    setTheme(prefersDark.matches);

    const page = data.kind === 'diff' ? new DiffPage(data) : new ProfilePage(data);
    /** @param {boolean} dark */
    const changeTheme = dark => {
        setTheme(dark);
        page.redraw();
    };
    prefersDark.addEventListener('change', () => changeTheme(prefersDark.matches));
    byId('theme').addEventListener('click', () => changeTheme(!isDark()));
    byId('search').addEventListener('input', () => page.search());
    byId('invert').addEventListener('click', () => {
        page.invert(!page.isInverted);
        byId('invert').setAttribute('aria-pressed', String(page.isInverted));
    });
    listenToKeys();
    // A scroll bar that comes or goes changes the width too, and is no resize of the window.
    new ResizeObserver(() => requestAnimationFrame(() => page.redraw())).observe(byId('facts'));
    addEventListener('resize', () => page.redraw());
    requestAnimationFrame(() => setTimeout(() => performance.mark('drawn')));
}

main();
