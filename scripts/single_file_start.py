# The first lines of nsysdoc.pex. They run before pex does, and again when it has restarted Python.
def _prepare():
    import os
    import stat
    import sys
    import tempfile

    if not (3, 10) <= sys.version_info[:2] <= (3, 13):
        sys.exit("nsysdoc.pex needs Python 3.10 to 3.13")
    if "_NSYSDOC_SAVED_ENVIRONMENT" in os.environ:
        return
    saved = os.memfd_create("nsysdoc-environment", 0)
    with open("/proc/self/environ", "rb") as original:
        os.write(saved, original.read())
    os.environ["_NSYSDOC_SAVED_ENVIRONMENT"] = str(saved)
    os.environ["_NSYSDOC_CALLED_AS"] = sys.argv[0]
    # The user's PEX_* settings are meant for their own programs.
    for name in [name for name in os.environ if name.startswith("PEX_") and name != "PEX_ROOT"]:
        del os.environ[name]
    if "PEX_ROOT" in os.environ:
        return
    # pex unpacks its libraries once. That needs a folder that is ours alone and allows code to be loaded.
    for parent in ("/tmp", "/var/tmp", os.environ.get("TMPDIR"), "/dev/shm", os.environ.get("HOME"), "."):
        try:
            space = os.statvfs(parent or "")
            folder = os.path.abspath(os.path.join(parent, f".nsysdoc-pex-{os.getuid()}"))
            if space.f_flag & os.ST_NOEXEC or (
                space.f_bavail * space.f_frsize < 64 << 20 and not os.path.isdir(folder)
            ):
                continue
            os.makedirs(folder, 0o700, exist_ok=True)
            found = os.lstat(folder)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError:
            continue
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o022:
            os.environ["PEX_ROOT"] = os.environ["TMPDIR"] = folder
            return
    print("nsysdoc.pex found no folder to unpack into. Name one with PEX_ROOT=...", file=sys.stderr)
    sys.exit(2)


_prepare()
