using System;
using System.Collections.Generic;
using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Sensors;
using Unity.MLAgents.SideChannels;

/// <summary>Walkers with each kind of action, sensor and decision period.</summary>
public static class WalkerScenes
{
    static readonly Guid EchoChannel = new Guid("12345678-1234-5678-9abc-def012345678");

    [Scene("single")]
    public static void BuildSingle()
    {
        EchoRawBytes();
        Create("Single", ActionSpec.MakeContinuous(2)).Activate(period: 1, maxStep: 30);
    }

    [Scene("period5")]
    public static void BuildPeriod5()
    {
        EchoRawBytes();
        Create("Period5", ActionSpec.MakeDiscrete(3, 2), stacks: 2).Activate(period: 5, maxStep: 60);
    }

    [Scene("big")]
    public static void BuildBig()
    {
        EchoRawBytes();
        var walker = Create("Big", ActionSpec.MakeContinuous(1));
        walker.gameObject.AddComponent<RampSensor>();
        walker.Activate(period: 1, maxStep: 4);
    }

    [Scene("crowd")]
    public static void BuildCrowd()
    {
        EchoRawBytes();
        foreach (var index in Agents.Indices(6))
        {
            var walker = Create("Crowd", new ActionSpec(1, new[] { 3 }), index);
            var goal = walker.gameObject.AddComponent<VectorSensorComponent>();
            goal.SensorName = "Goal";
            goal.ObservationSize = 2;
            goal.ObservationType = ObservationType.GoalSignal;
            var buffer = walker.gameObject.AddComponent<BufferSensorComponent>();
            buffer.ObservableSize = 2;
            buffer.MaxNumObservables = 3;
            walker.Activate(period: 5, maxStep: 23 + index);
        }
    }

    [Scene("teams")]
    public static void BuildTeams()
    {
        EchoRawBytes();
        var bench = new Bench();
        for (var team = 0; team < 2; team++)
        {
            var group = new SimpleMultiAgentGroup();
            for (var member = 0; member < 2; member++)
            {
                var walker = Create("Team", ActionSpec.MakeDiscrete(3), 2 * team + member, team);
                walker.Arrived = prize =>
                {
                    group.AddGroupReward(prize);
                    bench.Add(walker, group);
                };
                walker.Activate(period: 2 + team);
                group.RegisterAgent(walker);
            }
        }

        var ticks = 0;
        GameLoop.AfterStep += () =>
        {
            bench.Tick();
            if (++ticks == 40)
            {
                Create("Late", ActionSpec.MakeContinuous(1), index: 9).Activate(period: 4, maxStep: 40);
            }
        };
    }

    static Walker Create(string behavior, ActionSpec actions, int index = 0, int team = 0, int stacks = 1)
    {
        var walker = Agents.Create<Walker>(behavior, 4, actions, team, stacks);
        walker.Index = index;
        return walker;
    }

    static void EchoRawBytes()
    {
        var channel = new RawBytesChannel(EchoChannel);
        SideChannelManager.RegisterSideChannel(channel);
        GameLoop.AfterStep += () =>
        {
            foreach (var message in channel.GetAndClearReceivedMessages())
            {
                channel.SendRawBytes(message);
            }
        };
    }

    /// <summary>Disables agents at the end of the tick, and returns them to their group later.</summary>
    class Bench
    {
        const int TicksAway = 7;

        class Seat
        {
            public Agent Agent;
            public SimpleMultiAgentGroup Group;
            public int Waited;
        }

        readonly List<Seat> seats = new List<Seat>();

        public void Add(Agent agent, SimpleMultiAgentGroup group) =>
            seats.Add(new Seat { Agent = agent, Group = group });

        public void Tick()
        {
            foreach (var seat in seats.FindAll(seat => seat.Waited == 0))
            {
                seat.Agent.gameObject.SetActive(false);
            }
            foreach (var seat in seats.FindAll(seat => seat.Waited == TicksAway))
            {
                seat.Agent.gameObject.SetActive(true);
                seat.Group.RegisterAgent(seat.Agent);
                seats.Remove(seat);
            }
            seats.ForEach(seat => seat.Waited++);
        }
    }
}
