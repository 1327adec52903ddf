using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Sensors;
using UnityEngine;

/// <summary>
/// Ordinary game code: a target that moves in Update(), one unit a second. Observes
/// [its position, the game's time].
/// </summary>
public class Watcher : Agent
{
    float target;

    [Scene("update")]
    public static void Build()
    {
        foreach (var index in Agents.Indices(1))
        {
            Agents.Create<Watcher>("Watcher", 2, ActionSpec.MakeContinuous(1)).Activate(period: 5);
        }
    }

    void Update()
    {
        target += Time.deltaTime;
    }

    public override void CollectObservations(VectorSensor sensor)
    {
        sensor.AddObservation(target);
        sensor.AddObservation(Time.fixedTime);
    }
}
