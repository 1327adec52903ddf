// Jobs run at once, on the calling thread.
namespace Unity.Jobs
{
    public interface IJob
    {
        void Execute();
    }

    public interface IJobParallelFor
    {
        void Execute(int index);
    }

    public struct JobHandle
    {
        public bool IsCompleted => true;

        public void Complete() { }

        public static JobHandle CombineDependencies(JobHandle a, JobHandle b) => a;

        public static JobHandle CombineDependencies(JobHandle a, JobHandle b, JobHandle c) => a;
    }

    public static class IJobExtensions
    {
        public static JobHandle Schedule<T>(T job, JobHandle dependency) where T : struct, IJob
        {
            job.Execute();
            return dependency;
        }
    }

    public static class IJobParallelForExtensions
    {
        public static JobHandle Schedule<T>(T job, int count, int batchSize, JobHandle dependency)
            where T : struct, IJobParallelFor
        {
            for (var index = 0; index < count; index++)
            {
                job.Execute(index);
            }
            return dependency;
        }
    }
}
