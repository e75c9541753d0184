# What a thread waits in, by the names in its stack. A name matches a function, or a call on the innermost source line.
# A `*` in a name stands for anything, and case is ignored.

# It waits for other ranks, however hot it spins.
collectives: [all_reduce*, allreduce*, all_gather*, allgather*, reduce_scatter*, all_to_all*, alltoall*, barrier,
              monitored_barrier, bcast, broadcast_object*, gather_object, scatter_object*, init_process_group, new_group,
              rendezvous, next_rendezvous, sync_global_devices, wait_for_everyone]
# Ranks wait in these to find each other. They ask and complain all the while, which is no advance.
rendezvous: [init_process_group, rendezvous, next_rendezvous, _create_c10d_store]
# The same as a collective, but only in a file whose path has one of the words below, or when called on such an object.
collectives_by_context: [broadcast, gather, scatter, reduce, send, recv, wait]
collective_contexts: [distributed, dist, comm, comm_world, nccl, mpi, hvd, horovod]
native_collectives: [c10d::*, gloo::*, MPI_*, PMPI_*, ompi_*, MPIR_*, nccl*, bootstrap*, nvshmem*]

# It waits for the GPU. A launch waits too, once the queue is full or a kernel before it never ends.
gpu: [synchronize, block_until_ready]
native_gpu: [cuCtxSynchronize*, cuStreamSynchronize*, cuEventSynchronize*, cudaDeviceSynchronize*, cudaStreamSynchronize*,
             cudaEventSynchronize*, cuMemcpy*, cudaMemcpy*, cuLaunchKernel*, cudaLaunchKernel*, cuGraphLaunch*, cuMemFree*]

locks: [acquire, __enter__]
# The files of libraries that wait for a lock file by asking again and again.
lock_polls: ["*filelock/*", torch/utils/file_baton.py]
native_locks: [pthread_mutex_lock, pthread_rwlock_*, pthread_spin_lock, lock_PyThread_acquire_lock, rlock_acquire]
# A thread that is hot inside a function with one of these words in its name spins while it waits.
native_spins: [wait, spin, barrier, synchronize]
# Not so in these: the threads of a parallel loop wait for each other all the time.
native_workers: [gomp, kmp, tbb, blas, mkl]

# It waits for another thread or process of the job. The key is how that is shown.
inner_waits:
  queue: [get, put, _worker, _recv_bytes]
  join: [join, _wait_for_tstate_lock, _shutdown, result, as_completed, communicate, _try_wait]
  event: [wait, wait_for]

# It spins while it waits for work, as the workers of vLLM do.
idle_spins: [acquire_read, dequeue]

# Calls that wait for another process of the job, although they wake on a timer or hold a socket. By file and function.
job_waits:
  task: ["ray/_private/worker.py:get_objects", "ray/_private/worker.py:wait"]

# By file and function: where a worker waits for its next task; where a rank begins, with the argument that holds its
# number; and where a thread does something on behalf of the user's code.
idle_places: ["ray/_private/worker.py:main_loop"]
rank_arguments: {"torch/multiprocessing/spawn.py:_wrap": i}
errand_places: ["*futures/thread.py:run", "multiprocessing/pool.py:worker"]

# A server's main thread waits on a socket that listens, or in one of these.
servers: [wait_for_termination]

# Threads that libraries start for their own chores. They wake or spin all the time, and that means nothing.
background_threads: [cuda*, pt_gloo*, pt_nccl*, pt_tcpstore*, gloo*, NCCL*, jemalloc*, ZMQbg*, grpc*]
# Programs that only start others, by their name or that of the script or module that they run. They have no lead.
launchers: [sh, bash, dash, zsh, ksh, timeout, time, sudo, su, make, xargs, uv, pixi, conda, tini, dumb-init, torchrun,
            torch.distributed.run, torch.distributed.launch, accelerate, deepspeed, deepspeed.launcher.launch, mpirun,
            mpiexec, orterun, orted, prterun, prted, mpiexec.hydra, hydra_pmi_proxy, srun, slurmstepd, nsysdoc,
            keeper_main.py]
# Programs that run beside a job and never hold it up, by a part of their command line.
background_programs: [multiprocessing.resource_tracker, ray/dashboard, ray/_private/log_monitor, ray/autoscaler,
                      ray/_private/runtime_env, raylet/raylet, gcs_server, ray-dashboard, wandb-core, wandb-service,
                      tensorboard, nvidia-smi, torch_shm_manager, "ray::DashboardAgent", "ray::RuntimeEnvAgent"]
