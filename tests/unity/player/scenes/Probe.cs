using System;
using System.Collections.Generic;
using System.Linq;
using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using UnityEngine;
using Random = UnityEngine.Random;

/// <summary>Has random masks and rewards, and writes down all that it saw and was told.</summary>
public class Probe : Agent
{
    static readonly int[] branches = Flags.List("--branches").Select(int.Parse).ToArray();
    static readonly int throwAt = Flags.Int("--throw-at", -1);
    static readonly int throwFrom = Flags.Int("--throw-from", int.MaxValue);

    readonly List<int> allowed = new List<int>();
    int index;
    bool isFirstStep;
    float[][] finalObservations;

    float[][] Observations => GetComponents<NoiseSensor>().Select(noise => noise.Values).ToArray();

    [Scene("probe")]
    public static void Build()
    {
        Spawn(holder =>
        {
            var layouts = Flags.List("--sensors", "8");
            for (var i = 0; i < layouts.Length; i++)
            {
                holder.AddComponent<NoiseSensor>().Configure($"s{i}", layouts[i]);
            }
        });
    }

    public static void Spawn(Action<GameObject> addSensors)
    {
        var continuous = Flags.Int("--continuous", branches.Length > 0 ? 0 : 2);
        foreach (var index in Agents.Indices(1))
        {
            var probe = Agents.Create<Probe>("Probe", 0, new ActionSpec(continuous, branches));
            probe.index = index;
            probe.transform.position = new Vector3(30 * index, 100, 0);
            addSensors(probe.gameObject);
            probe.Activate(period: 1, maxStep: 7 + index);
        }
    }

    public override void OnEpisodeBegin()
    {
        isFirstStep = true;
        finalObservations = CompletedEpisodes > 0 ? Observations : null;
    }

    public override void WriteDiscreteActionMask(IDiscreteActionMask mask)
    {
        allowed.Clear();
        for (var branch = 0; branch < branches.Length; branch++)
        {
            // ML-Agents refuses a branch with nothing allowed.
            var certain = Random.Range(0, branches[branch]);
            for (var choice = 0; choice < branches[branch]; choice++)
            {
                var isAllowed = choice == certain || Random.value < 0.7f;
                mask.SetActionEnabled(branch, choice, isAllowed);
                allowed.Add(isAllowed ? 1 : 0);
            }
        }
    }

    public override void OnActionReceived(ActionBuffers actions)
    {
        var reward = Random.value;
        AddReward(reward);
        Ledger.Write(new
        {
            agent = index,
            first = isFirstStep ? 1 : 0,
            obs = Observations,
            mask = allowed,
            continuous = actions.ContinuousActions.ToArray(),
            discrete = actions.DiscreteActions.ToArray(),
            reward,
            final_obs = isFirstStep ? finalObservations : null,
        });
        isFirstStep = false;

        var tick = Academy.Instance.TotalStepCount;
        if (index == 0 && tick == throwAt) throw new InvalidOperationException("the game's own bug");
        if (tick >= throwFrom) throw new NullReferenceException("the game's own bug");
    }
}
